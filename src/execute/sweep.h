// A sweep runs samples through the model, in as many passes as the plan needs. Every method is made of sweeps.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "execute/embedding_noise.h"
#include "nn/decoder.h"

namespace burnish {

/// Takes the gradients of a sweep's backward passes.
class GradientSink : public LayerListener {
 public:
  /// This rank will run backward at most so many times. If it `accumulates`, as only a rank on its own may, the
  /// gradients do not start from zero.
  virtual void start(int64_t passes, bool accumulates) = 0;
  /// Returns once the gradients are those of all the passes on all the ranks.
  virtual void finish() = 0;
};

/// What a sweep needs in order to compute gradients.
struct Training {
  GradientSink& gradients;
  uint64_t key = 0;                       ///< The step's. It picks the dropout masks and the noise.
  const EmbeddingNoise* noise = nullptr;  ///< Optional.
  bool accumulates = false;
};

/// What the model makes of one sample's targets.
struct TargetScores {
  std::span<const float> log_probs;
  std::span<const float> entropies;  ///< Empty unless the sweep measures them.
};

/// Gets a sample's index and its scores, and returns a weight for each target. They are ignored if the sweep does not
/// train.
using SampleWeigher = std::function<std::vector<float>(int64_t index, const TargetScores& scores)>;

/// The gradient is that of -sum(weight * log-probability) over the targets. The weights are known in advance, or
/// `weigh` chooses them between forward and backward, which costs one wait for the device in each pass.
struct Sweep {
  const Training* training = nullptr;  ///< Null for forward alone.
  float weight = 0;
  SampleWeigher weigh{};
  bool is_noisy = false;  ///< Dropout and embedding noise act, if it trains.
  bool adapters_off = false;
  bool scores_prompts = false;  ///< See target_at.
  bool shares_prompts = false;  ///< Computes once what neighbouring sequences start with. It cannot be noisy.
  float temperature = 1;        ///< Divides the logits.
  bool measures_entropy = false;
};

}  // namespace burnish
