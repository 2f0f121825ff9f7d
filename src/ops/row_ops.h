// Copies, norms and the loss, which treat each row alone; ops.h states the conventions.
#pragma once

#include "ops/description.h"

namespace burnish::op {

/// target = 0, for a contiguous tensor of any type.
struct Zero {
  static constexpr std::string_view kName = "zero";

  Tensor target;

  Results results() const { return {target}; }
  static Work work() { return {}; }
};

/// target = source, which may be fp32 in any run.
struct Copy {
  static constexpr std::string_view kName = "copy";

  Tensor source;
  Tensor target;

  Results results() const { return {target}; }
  Work work() const { return {.bytes = source.bytes()}; }
};

/// target[i, j] = mean + deviation * random_bell(key, i * columns + j)
struct FillRandom {
  static constexpr std::string_view kName = "fill_random";

  Tensor target;
  uint64_t key = 0;
  float mean = 0;
  float deviation = 1;

  Results results() const { return {target}; }
  static Work work() { return {}; }
};

/// output[i] = scale * source[indices[i]], or zeros where the index is negative.
struct GatherRows {
  static constexpr std::string_view kName = "gather_rows";

  Tensor source;
  Tensor indices;  ///< int32 [output.rows]
  float scale = 1;
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = output.bytes()}; }
};

/// A matrix whose value [i, j] is scales[i] * from_e4m3(codes[i, j]); see ops/fp8.h.
struct Fp8Rows {
  Tensor codes;   ///< uint8
  Tensor scales;  ///< fp32 [rows]
};

/// rms_norm(x) = x / sqrt(mean(x²) + epsilon) * (gain_offset + gain), or x itself if there is no gain.
struct RmsNorm {
  Tensor gain;  ///< fp32 [width]
  float gain_offset = 0;
  float epsilon = 0;
};

/// sum = input + addend, rounded to its type; output = rms_norm(sum), row by row. Without `addend` and `sum`, output =
/// rms_norm(input). Without a gain, `output` may be the same tensor as `sum`.
struct AddNorm {
  static constexpr std::string_view kName = "add_norm";

  Tensor input;
  Tensor addend;
  Tensor sum;
  RmsNorm norm;
  Tensor output;
  Fp8Rows encoded;  ///< Optional: `output` once more, as EncodeFp8 gives it.

  Results results() const { return {encoded.codes, encoded.scales, sum, output}; }
  Work work() const { return {.bytes = input.bytes() + addend.bytes()}; }
};

/// With r = 1 / sqrt(mean(x²) + epsilon) and g = d_output * (gain_offset + gain):
///   d_input = d_bypass + r * (g - x * r² * mean(g * x))
/// Without a gain, d_input = d_bypass + d_output. `d_bypass` is optional, and `d_input` may be it or `d_output`.
struct NormBackward {
  static constexpr std::string_view kName = "norm_backward";
  using Forward = AddNorm;

  Tensor input;
  RmsNorm norm;
  Tensor d_output;
  Tensor d_bypass;
  Tensor d_input;
  Fp8Rows encoded;  ///< Optional: `d_input` once more, as EncodeFp8 gives it.

  Results results() const { return {encoded.codes, encoded.scales, d_input}; }
  Work work() const { return {.bytes = 2 * input.bytes() + d_bypass.bytes()}; }
};

/// log_probs[i] = log softmax(logits[i])[targets[i]]. Given `weights`, it also overwrites the logits with the gradient
/// of the loss -sum(weights * log_probs), which is weights[i] * (softmax(logits[i]) - one_hot(targets[i])).
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";

  Tensor logits;     ///< [rows, vocabulary]
  Tensor targets;    ///< int32 [rows]
  Tensor weights;    ///< fp32 [rows], optional
  Tensor log_probs;  ///< fp32 [rows]

  Results results() const { return {log_probs, weights ? logits : Tensor{}}; }
  Work work() const { return {.bytes = logits.bytes()}; }
};

}  // namespace burnish::op
