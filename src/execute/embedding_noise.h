// NEFTune (Jain and others, 2023): in training, each embedding value gets uniform noise within
// ±alpha / sqrt(length * width).
#pragma once

#include <span>

#include "core/sample.h"
#include "nn/decoder.h"

namespace burnish {

struct NoiseOptions {
  double alpha = 0;    ///< 0 for no noise.
  int64_t length = 0;  ///< The length in the formula; 0 for each sample's own.
};

/// A token's noise is a window, chosen at random, on a fixed pool of uniform values. So any back end can make it by
/// gathering rows, and it does not depend on how a step is cut into passes.
class EmbeddingNoise {
 public:
  /// Takes the pool from the arena. `key` fixes its values.
  EmbeddingNoise(Device& device, const ModelSpec& model, const NoiseOptions& options, uint64_t key);

  /// Pushes and returns the noisy embeddings of the pass, which holds the samples with these indices. A token's noise
  /// follows from `step_key`, its sample's index and its position.
  Tensor embed(const Decoder& decoder, const Pass& pass, std::span<const Sample> samples,
               std::span<const int64_t> indices, uint64_t step_key) const;

 private:
  NoiseOptions options_;
  Tensor windows_;  ///< Rows that overlap.
};

}  // namespace burnish
