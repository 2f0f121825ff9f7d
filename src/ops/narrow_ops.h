// Quantised matrices, those in FP8 or INT8, and their products; ops.h states the conventions. For users, the ops that
// serve both of those formats are named after FP8.
#pragma once

#include <array>

#include "ops/row_ops.h"

namespace burnish::op {

/// A matrix, flattened, as codes into a table, with a scale for each block of values. This is bitsandbytes' layout.
struct Quantization {
  int bits = 4;             ///< 4 or 8.
  int64_t block_size = 64;  ///< A power of two, at least 8.
  bool nested = true;       ///< Whether the scales are quantised in turn.

  bool operator==(const Quantization&) const = default;
};

/// Nested scales have a scale of their own for each run of this many.
inline constexpr int64_t kScalesPerNest = 256;

/// output = code value * scale, as ops/quantized.h spells out. The inputs are vectors.
struct Decode {
  static constexpr std::string_view kName = "decode";

  Quantization format;
  Tensor codes;         ///< uint8; of two 4-bit codes the first is the high one
  Tensor code_values;   ///< fp32 [2^bits]
  Tensor scales;        ///< [blocks]: uint8 if nested, else fp32
  Tensor scale_values;  ///< fp32 [256], if nested, as are the next two
  Tensor scale_scales;  ///< fp32 [blocks / kScalesPerNest]
  Tensor scale_offset;  ///< fp32 [1]
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = codes.bytes() + scales.bytes()}; }
};

/// The widths of a ByteProduct are multiples of this.
inline constexpr int64_t kByteMultiple = 16;

/// Rounds a bf16 matrix, or its transpose, to bytes, scaling each row so that its largest magnitude gets the largest
/// code. Nothing carries over from one call to the next. A transpose's rows end in zeros, up to a multiple of
/// kByteMultiple. Without `output.codes`, it gives only the scales.
struct EncodeBytes {
  static constexpr std::string_view kName = "encode_fp8";

  Tensor input;
  ByteRows output;
  bool transpose = false;

  Results results() const { return {output.codes, output.scales}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// Rounds a quantised matrix, or its transpose, to bytes with the scales that `output` already has.
struct DecodeBytes {
  static constexpr std::string_view kName = "decode_fp8";

  Decode source;  ///< It has no output.
  ByteRows output;
  bool transpose = false;

  Results results() const { return {output.codes}; }
  Work work() const { return source.work(); }
};

/// left right, or left rightᵀ, in bf16. The sum runs over adapters' padded ranks.
struct ThinProduct {
  Tensor left;
  Tensor right;
  bool transpose_right = false;
};

/// output = left rightᵀ + thin + bias, or output += the same. Both factors have one format.
struct ByteProduct {
  static constexpr std::string_view kName = "fp8_product";

  ByteRows left;
  ByteRows right;
  Tensor bias;  ///< Optional, as is `thin`.
  bool accumulate = false;
  Tensor output;  ///< It may be fp32 if there is neither.
  ThinProduct thin;

  Results results() const { return {output}; }
  Work work() const {
    return {2 * output.rows * (right.codes.size() + thin.right.size()),
            left.codes.bytes() + right.codes.bytes() + (accumulate ? output.bytes() : 0)};
  }
};

/// The widths of a QuantizedProduct, and the blocks of its weight, are multiples of this.
inline constexpr int64_t kQuantizedMultiple = 64;

/// output = input weight + thin + bias, or output += the same, in bf16. The weight has the values that Decode would
/// write, but they need not reach memory. Without `transpose_weight`, a kernel may round each scale to bf16 first.
struct QuantizedProduct {
  static constexpr std::string_view kName = "quantized_product";

  Tensor input;
  /// Matrices of 4-bit codes, one below another. Of their outputs only the shape counts; unused ones have no rows.
  std::array<Decode, 3> weight;
  bool transpose_weight = false;  ///< If so, and only then, `thin.right` is transposed too.
  Tensor bias;                    ///< Optional, as is `thin`.
  bool accumulate = false;
  Tensor output;
  ThinProduct thin;

  Results results() const { return {output}; }
  Work work() const {
    Work total{2 * output.size() * (input.columns + thin.left.columns),
               input.bytes() + (accumulate ? output.bytes() : 0)};
    for (const Decode& part : weight) total.bytes += part.work().bytes;
    return total;
  }
};

}  // namespace burnish::op
