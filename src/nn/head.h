#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "nn/vocabulary_matrix.h"

namespace burnish {

/// The tokens of a batch that predict something. The tensors are vectors.
struct Targets {
  Tensor rows;          ///< int32 [n]: the tokens' places in the batch
  Tensor row_of_token;  ///< int32 [tokens]: the inverse of `rows`, and -1 for other tokens
  Tensor ids;           ///< int32 [n]: what each should predict
  Tensor weights;       ///< fp32 [n]: the loss is -sum(weights * log-probabilities). Absent in evaluation.
  std::vector<int32_t> rows_on_host{};
  float sharpness = 1;  ///< These two are as in op::CrossEntropy.
  Tensor entropies{};
};

/// Chooses a weight for each target, once their log-probabilities are known.
using Weigher = std::function<std::vector<float>(std::span<const float> log_probs)>;

/// The output projection, fused with the softmax. Logits exist only for target rows, a chunk at a time, and
/// their gradient takes their place.
class Head {
 public:
  Head(VocabularyMatrix matrix, float cap) : matrix_(std::move(matrix)), cap_(cap) {}

  const VocabularyMatrix& matrix() const { return matrix_; }
  /// As in op::CrossEntropy.
  float cap() const { return cap_; }

  /// Writes the targets' fp32 log-probabilities. Given weights, it also turns `hidden` into its gradient.
  void score(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
             const Tensor& log_probs) const;

  /// Turns `hidden` into its gradient, for a loss that is not linear in the log-probabilities. It waits for the device
  /// once. `targets.weights` must be ones, and may be overwritten.
  void score_and_weigh(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                       const Tensor& log_probs, const Weigher& weigh) const;

  /// Pushes and returns the logits of these rows of hidden states, before the cap.
  Tensor logits(const Pass& pass, const Tensor& hidden) const { return project(pass, hidden).output; }
  /// [rows, vocabulary]: the same on the host, after the cap.
  std::vector<float> read_logits(const Pass& pass, const Tensor& hidden) const;

 private:
  op::Linear project(const Pass& pass, const Tensor& hidden) const;
  /// Pushes and returns the targets' rows of `hidden` or, given weights, of its gradient.
  Tensor score_rows(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                    const Tensor& log_probs) const;

  VocabularyMatrix matrix_;
  float cap_;
};

}  // namespace burnish
