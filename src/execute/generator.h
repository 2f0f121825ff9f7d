#pragma once

#include <span>
#include <vector>

#include "nn/decoder.h"

namespace burnish {

/// Runs a model on one text as that grows, computing each token only once. Its cache stays on the device's arena until
/// the caller's scope ends, and is good only as long as the weights do not change.
class Generator {
 public:
  struct Options {
    int64_t longest = 0;
    int64_t mlp_rows = 0;
    bool adapters_off = false;
  };

  /// The decoder must be prepared.
  Generator(Device& device, const Decoder& decoder, const ModelSpec& model, const Options& options);

  int64_t longest() const { return options_.longest; }

  /// [vocabulary]: the logits that follow `tokens`. What they start with that the last call had too is not run again.
  std::vector<float> logits_after(std::span<const int32_t> tokens);

 private:
  Batch upload(std::span<const int32_t> tokens, int64_t first_position);

  Device& device_;
  const Decoder& decoder_;
  DType dtype_;
  int64_t vocabulary_;
  Options options_;
  GenerationState state_;
  std::vector<int32_t> cached_;
};

}  // namespace burnish
