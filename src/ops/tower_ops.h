// What vision towers compute beyond a decoder's ops; ops.h states the conventions.
#pragma once

#include "ops/description.h"

namespace burnish::op {

/// For each row x, with n = (x - mean(x)) / sqrt(variance(x) + epsilon):   output = n * gain + bias
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";

  Tensor input;
  Tensor gain;  ///< fp32 [width], as is `bias`
  Tensor bias;
  float epsilon = 0;
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// With g = d_output * gain:   d_input = (g - mean(g) - n * mean(g * n)) / sqrt(variance(x) + epsilon)
/// `d_input` may be the same tensor as `d_output`. `forward.output` is not read.
struct LayerNormBackward {
  static constexpr std::string_view kName = "layer_norm_backward";
  using Forward = LayerNorm;

  LayerNorm forward;
  Tensor d_output;
  Tensor d_input;
  Tensor gain_terms;  ///< Optional: d_output * n, whose rows add up to the gain's gradient.

  Results results() const { return {gain_terms, d_input}; }
  Work work() const { return {.bytes = 2 * d_output.bytes()}; }
};

/// output = x / 2 * (1 + erf(x / sqrt(2))) if it is exact, and otherwise as Activation::GeluTanh.
struct Gelu {
  static constexpr std::string_view kName = "gelu";

  Tensor input;
  bool is_exact = false;
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// `d_input` may be the same tensor as `d_output`. `forward.output` is not read.
struct GeluBackward {
  static constexpr std::string_view kName = "gelu_backward";
  using Forward = Gelu;

  Gelu forward;
  Tensor d_output;
  Tensor d_input;

  Results results() const { return {d_input}; }
  Work work() const { return {.bytes = 2 * d_output.bytes()}; }
};

/// output = min(max(input, low), high). A NaN stays one. `output` may be the same tensor as `input`.
struct Clamp {
  static constexpr std::string_view kName = "clamp";

  Tensor input;
  Tensor low;  ///< fp32 [1], as is `high`. They may be infinite.
  Tensor high;
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// Makes `gradient` 0 wherever the input lay below `low` or above `high`. `forward.output` is not read.
struct ClampBackward {
  static constexpr std::string_view kName = "clamp_backward";
  using Forward = Clamp;

  Clamp forward;
  Tensor gradient;

  Results results() const { return {gradient}; }
  Work work() const { return {.bytes = 2 * gradient.bytes()}; }
};

/// output[i, j] = (scale * input[i, j] - shifts[j]) * factors[j]. Without `shifts`, it is its own backward. `output`
/// may be the same tensor as `input`.
struct Standardize {
  static constexpr std::string_view kName = "standardize";

  Tensor input;
  float scale = 1;
  Tensor shifts;   ///< fp32 [columns], optional
  Tensor factors;  ///< fp32 [columns]
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

}  // namespace burnish::op
