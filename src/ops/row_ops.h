// Copies, sums, norms and the loss, which treat each row alone; ops.h states the conventions.
#pragma once

#include "ops/description.h"
#include "ops/product_format.h"

namespace burnish::op {

/// target = 0, which may be of any type if it is contiguous.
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

/// target += source. Either may be fp32 in any run.
struct Add {
  static constexpr std::string_view kName = "add";

  Tensor source;
  Tensor target;

  Results results() const { return {target}; }
  Work work() const { return {.bytes = source.bytes() + target.bytes()}; }
};

/// Moves, repeats or sums columns: output[:, j] = the sum of input[:, sources[i]] for starts[j] <= i < starts[j + 1].
/// Its backward is the same op with the opposite table.
struct Rearrange {
  static constexpr std::string_view kName = "rearrange";

  Tensor input;
  Tensor starts;   ///< int32 [output.columns + 1]
  Tensor sources;  ///< int32
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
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

/// output[i] = scale * scales[i] * source[indices[i]], or zeros where the index is negative. With `starts`, it takes
/// the sum of source[indices[j]] for starts[i] <= j < starts[i + 1], which is the backward of a gather that repeats
/// rows.
struct GatherRows {
  static constexpr std::string_view kName = "gather_rows";

  Tensor source;
  Tensor indices;  ///< int32
  float scale = 1;
  Tensor output;
  Tensor scales;  ///< fp32 [output.rows], optional
  Tensor starts;  ///< int32 [output.rows + 1], optional

  Results results() const { return {output}; }
  Work work() const { return {.bytes = indices.columns * output.columns * size_of(output.dtype)}; }
};

/// A matrix whose value [i, j] is scales[i] times that of codes[i, j]; see ops/fp8.h and ops/int8.h.
struct ByteRows {
  Tensor codes;                               ///< uint8
  Tensor scales;                              ///< fp32 [rows]
  ProductFormat format = ProductFormat::Fp8;  ///< Or INT8.
};

/// rms_norm(x) = x / sqrt(mean(x²) + epsilon) * (gain_offset + gain), or x itself if there is no gain.
struct RmsNorm {
  Tensor gain;  ///< fp32 [width]
  float gain_offset = 0;
  float epsilon = 0;
};

/// sum = (input + addend) * scale, rounded to its type; output = rms_norm(sum), row by row. Without `addend` and `sum`,
/// output = rms_norm(input). Without a gain, `output` may be the same tensor as `sum`.
struct AddNorm {
  static constexpr std::string_view kName = "add_norm";

  Tensor input;
  Tensor addend;
  Tensor sum;
  RmsNorm norm;
  Tensor output;
  ByteRows encoded;  ///< Optional: `output` once more, as EncodeBytes gives it.
  Tensor scale;      ///< fp32 [1], optional. It needs `addend`.

  Results results() const { return {encoded.codes, encoded.scales, sum, output}; }
  Work work() const { return {.bytes = input.bytes() + addend.bytes()}; }
};

/// With r = 1 / sqrt(mean(x²) + epsilon) and g = d_output * (gain_offset + gain):
///   d_input = (d_bypass + r * (g - x * r² * mean(g * x))) * scale
/// Without a gain, d_input = (d_bypass + d_output) * scale. `d_bypass` is optional, and `d_input` may be it or
/// `d_output`.
struct NormBackward {
  static constexpr std::string_view kName = "norm_backward";
  using Forward = AddNorm;

  Tensor input;
  RmsNorm norm;
  Tensor d_output;
  Tensor d_bypass;
  Tensor d_input;
  ByteRows encoded;  ///< Optional: `d_input` once more, as EncodeBytes gives it.
  Tensor scale;      ///< fp32 [1], optional

  Results results() const { return {encoded.codes, encoded.scales, d_input}; }
  Work work() const { return {.bytes = 2 * input.bytes() + d_bypass.bytes()}; }
};

/// For each head x of each row: output = x / sqrt(mean(x²) + epsilon) * gain * silu(gate)
struct HeadNorm {
  static constexpr std::string_view kName = "head_norm";

  Tensor input;  ///< [tokens, heads * head size]
  int64_t head_size = 0;
  float epsilon = 0;
  Tensor gain;  ///< fp32 [head size], optional
  Tensor gate;  ///< As `input`, optional.
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes() + gate.bytes()}; }
};

/// `d_input` may be the same tensor as `d_output`. `forward.output` is not read.
struct HeadNormBackward {
  static constexpr std::string_view kName = "head_norm_backward";
  using Forward = HeadNorm;

  HeadNorm forward;
  Tensor d_output;
  Tensor d_input;
  Tensor d_gate;  ///< If there is a gate.

  Results results() const { return {d_gate, d_input}; }
  Work work() const { return {.bytes = forward.work().bytes + d_output.bytes()}; }
};

/// log_probs[i] = log softmax(logits[i])[targets[i]]. Given `weights`, it also overwrites the logits with the gradient
/// of the loss -sum(weights * log_probs), which is weights[i] * (softmax(logits[i]) - one_hot(targets[i])).
/// With a `cap`, each logit x counts as cap * tanh(x / cap), and its gradient gains the factor 1 - tanh²(x / cap).
/// The logits are then multiplied by `sharpness`, which is one over a temperature, and so is their gradient.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";

  Tensor logits;     ///< [rows, vocabulary]
  Tensor targets;    ///< int32 [rows]
  Tensor weights;    ///< fp32 [rows], optional
  Tensor log_probs;  ///< fp32 [rows]
  float cap = 0;
  float sharpness = 1;
  Tensor entropies;  ///< fp32 [rows], optional: -sum(p log p) of each softmax

  Results results() const { return {entropies, log_probs, weights ? logits : Tensor{}}; }
  Work work() const { return {.bytes = logits.bytes()}; }
};

}  // namespace burnish::op
