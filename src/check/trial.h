// A few steps of training on a built-in model, which need no download.
#pragma once

#include <string>
#include <vector>

#include "nn/spec.h"
#include "ops/backend.h"

namespace burnish {

enum class TinyFamily : uint8_t { Llama, Gemma3, GptOss, Qwen35, Gemma4 };

/// Two layers of width 64, with adapters on every projection.
ModelSpec tiny_model(TinyFamily family, DType dtype, bool nf4, int64_t head_size = 64);

struct Trial {
  std::vector<double> losses;
  /// Empty, or what went wrong: a value was not finite, an adapter tensor did not change, or the loss did not fall.
  std::string problem;
};

/// Trains on one batch of random tokens, from random weights that are the same on every back end.
Trial run_trial(Backend& backend, const ModelSpec& model, int64_t steps);

/// The largest relative difference between two trials' losses.
double loss_distance(const Trial& actual, const Trial& expected);

}  // namespace burnish
