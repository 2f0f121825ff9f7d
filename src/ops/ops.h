// Everything that a back end computes. Each op is a plain struct that states its formula.
//
// Tensors have the run's compute type, fp32 or bf16, unless a comment says otherwise; the arithmetic inside an op is
// at least fp32. Any matrix may have a stride wider than its columns. `d_x` is the gradient of the loss by `x`. A
// backward op holds its forward op, whose tensors still have the values that they had then.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "ops/expert_ops.h"

namespace burnish::op {

/// target = 0, for a contiguous tensor of any type.
struct Zero {
  Tensor target;
};

/// target = source, which may be fp32 in any run.
struct Copy {
  Tensor source;
  Tensor target;
};

/// target[i, j] = mean + deviation * random_bell(key, i * columns + j)
struct FillRandom {
  Tensor target;
  uint64_t key = 0;
  float mean = 0;
  float deviation = 1;
};

/// output[i] = scale * source[indices[i]], or zeros where the index is negative.
struct GatherRows {
  Tensor source;
  Tensor indices;  ///< int32 [output.rows]
  float scale = 1;
  Tensor output;
};

/// A matrix whose value [i, j] is scales[i] * from_e4m3(codes[i, j]); see ops/fp8.h.
struct Fp8Rows {
  Tensor codes;   ///< uint8
  Tensor scales;  ///< fp32 [rows]
};

/// rms_norm(x) = x / sqrt(mean(x²) + epsilon) * (gain_offset + gain)
struct RmsNorm {
  Tensor gain;  ///< fp32 [width]
  float gain_offset = 0;
  float epsilon = 0;
};

/// sum = input + addend, rounded to its type; output = rms_norm(sum), row by row. Without `addend` and `sum`, output =
/// rms_norm(input).
struct AddNorm {
  Tensor input;
  Tensor addend;
  Tensor sum;
  RmsNorm norm;
  Tensor output;
  Fp8Rows encoded;  ///< Optional: `output` once more, as EncodeFp8 gives it.
};

/// With r = 1 / sqrt(mean(x²) + epsilon) and g = d_output * (gain_offset + gain):
///   d_input = d_bypass + r * (g - x * r² * mean(g * x))
/// `d_bypass` is optional, and `d_input` may be the same tensor as it.
struct NormBackward {
  Tensor input;
  RmsNorm norm;
  Tensor d_output;
  Tensor d_bypass;
  Tensor d_input;
};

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
  Quantization format;
  Tensor codes;         ///< uint8; of two 4-bit codes the first is the high one
  Tensor code_values;   ///< fp32 [2^bits]
  Tensor scales;        ///< [blocks]: uint8 if nested, else fp32
  Tensor scale_values;  ///< fp32 [256], if nested, as are the next two
  Tensor scale_scales;  ///< fp32 [blocks / kScalesPerNest]
  Tensor scale_offset;  ///< fp32 [1]
  Tensor output;
};

/// The widths of an FP8 product are multiples of this.
inline constexpr int64_t kFp8Multiple = 16;

/// Rounds a bf16 matrix, or its transpose, to FP8, scaling each row so that its largest magnitude gets the largest
/// code. Nothing carries over from one call to the next. A transpose's rows end in zeros, up to a multiple of
/// kFp8Multiple. Without `output.codes`, it gives only the scales.
struct EncodeFp8 {
  Tensor input;
  Fp8Rows output;
  bool transpose = false;
};

/// Rounds a quantised matrix, or its transpose, to FP8 with the scales that `output` already has.
struct DecodeFp8 {
  Decode source;  ///< It has no output.
  Fp8Rows output;
  bool transpose = false;
};

/// left right, or left rightᵀ, in bf16. The sum runs over adapters' padded ranks.
struct ThinProduct {
  Tensor left;
  Tensor right;
  bool transpose_right = false;
};

/// output = left rightᵀ + thin + bias, or output += the same.
struct Fp8Product {
  Fp8Rows left;
  Fp8Rows right;
  Tensor bias;  ///< Optional, as is `thin`.
  bool accumulate = false;
  Tensor output;  ///< It may be fp32 if there is neither.
  ThinProduct thin;
};

/// The widths of a QuantizedProduct, and the blocks of its weight, are multiples of this.
inline constexpr int64_t kQuantizedMultiple = 64;

/// output = input weight + thin + bias, or output += the same, in bf16. The weight has the values that Decode would
/// write, but they need not reach memory.
struct QuantizedProduct {
  Tensor input;
  /// Matrices of 4-bit codes, one below another. Of their outputs only the shape counts; unused ones have no rows.
  std::array<Decode, 3> weight;
  bool transpose_weight = false;  ///< If so, and only then, `thin.right` is transposed too.
  Tensor bias;                    ///< Optional, as is `thin`.
  bool accumulate = false;
  Tensor output;
  ThinProduct thin;
};

/// Each adapter's share of a LowRank is padded to a multiple of this, the size of a matrix tile.
inline constexpr int64_t kRankMultiple = 16;

/// One LoRA adapter, on a range of the outputs of a Linear that may fuse several projections.
struct Adapter {
  Tensor a;    ///< fp32 [rank, inputs], contiguous like the next three
  Tensor b;    ///< fp32 [its outputs, rank]
  Tensor d_a;  ///< Added to by LinearBackward, as is d_b.
  Tensor d_b;
  int64_t first_output = 0;
  int64_t first_rank = 0;  ///< Where its share of the LowRank's ranks starts.
  float scale = 1;
  uint32_t dropout_key = 0;

  int64_t rank() const { return a.rows; }
  int64_t padded_rank() const { return (rank() + kRankMultiple - 1) / kRankMultiple * kRankMultiple; }
  int64_t outputs() const { return b.rows; }
};

inline constexpr size_t kMaxAdapters = 3;

/// The adapters of one Linear as a single pair of matrices in the compute type. R is the sum of their padded ranks.
struct LowRank {
  std::span<const Adapter> adapters;  ///< None, or up to kMaxAdapters.
  Tensor a;                           ///< [R, inputs]
  Tensor b;                           ///< [outputs, R], block-diagonal
};

/// Writes all of `a` and `b`: each adapter's fp32 values in its block, and zeros elsewhere.
struct StageAdapters {
  LowRank low_rank;
};

/// Each adapter sees its own random share of the input. ops/dropout.h defines the mask.
struct Dropout {
  float probability = 0;
  Tensor token_keys;  ///< int32 [tokens]
};

///   hidden[:, adapter's ranks] = adapter.scale * dropout(input) aᵀ
///   output = input weightᵀ + hidden bᵀ + bias
/// Where `hidden` lies beside `input` and `b` beside `weight`, the second line is one product (see join_columns).
struct Linear {
  Tensor input;   ///< [tokens, inputs]
  Tensor weight;  ///< [outputs, inputs]
  Tensor bias;    ///< [outputs], optional
  LowRank low_rank;
  Dropout dropout;
  Tensor hidden;  ///< [tokens, R], if there are adapters
  Tensor output;  ///< [tokens, outputs]; absent when only `hidden` is wanted
};

/// For each adapter, with k = adapter.scale / (1 - dropout probability) and its mask M of zeros and ones:
///   d_hidden = k * d_output b,   d_b += d_outputᵀ hidden,   d_a += d_hiddenᵀ (input * M)
///   d_input = d_output weight + the sum of (d_hidden a) * M
/// Without dropout the last line is one product where `d_hidden` lies beside `d_output` and `a` below `weight`.
/// `forward.output` is not read, nor is `forward.input` if there are no adapters. Without `forward.weight`, `d_input`
/// gets the adapters' share alone, and may be absent too.
struct LinearBackward {
  Linear forward;
  Tensor d_output;
  Tensor d_hidden;
  Tensor d_input;
};

/// For DoRA: norms[i] = |weight[i] + scale * update[i]|, but above zero, and scales = magnitudes / norms.
struct RowNorms {
  Tensor weight;
  Tensor update;
  float scale = 1;
  Tensor norms;       ///< fp32 [rows], like the next two
  Tensor magnitudes;  ///< Optional, and `scales` with it.
  Tensor scales;
};

/// output[i, j] = scales[j] * input[i, j] + bias[j]
struct ScaleColumns {
  Tensor input;
  Tensor scales;  ///< fp32 [columns]
  Tensor bias;    ///< Optional.
  Tensor output;
};

/// For each head x of each token: y = rms_norm(x) if there are norms, else x. Then, for i below h, the pairs,
///   output[i] = y[i] cos[i] - y[i + h] sin[i],   output[i + h] = y[i + h] cos[i] + y[i] sin[i]
/// `output` may be the same tensor as `input`.
struct Rope {
  Tensor input;      ///< [tokens, (query heads + key heads) * head size]
  Tensor positions;  ///< int32 [tokens]
  Tensor rotations;  ///< fp32 [positions, 2 h]: h cosines, then h sines
  int64_t query_heads = 0;
  RmsNorm query_norm;  ///< Both gains are present, or neither.
  RmsNorm key_norm;
  Tensor output;
  int64_t unrotated =
      0;  ///< Values that end each head and stay as they are. With any, it works in place, without norms.

  int64_t head_size() const { return rotations.columns + unrotated; }
};

/// Turns `gradient` from d_output into d_input. `forward.input` is read only if there are norms.
struct RopeBackward {
  Rope forward;
  Tensor gradient;
};

/// Causal attention within each sample of a flat batch: output = softmax(scale * query keyᵀ) value. The query at
/// position i of its sample sees the keys j with i - window < j <= i. Query head h uses key and value head
/// h / (query heads / key heads).
struct Attention {
  Tensor query;    ///< [tokens, query heads * head size]
  Tensor key;      ///< [tokens, key heads * head size]
  Tensor value;    ///< As `key`.
  Tensor offsets;  ///< int32 [samples + 1], rising from 0 to tokens
  int64_t head_size = 0;
  int64_t window = 0;  ///< At least 1; kNoWindow for full attention.
  float scale = 1;
  Tensor output;       ///< As `query`.
  Tensor log_sum_exp;  ///< fp32 [query heads, tokens]: the natural log of each softmax's denominator
  Tensor sinks;        ///< fp32 [query heads], optional: one more score in each softmax, whose value is zero

  int64_t samples() const { return offsets.columns - 1; }
  int64_t query_heads() const { return query.columns / head_size; }
  int64_t key_heads() const { return key.columns / head_size; }
};

inline constexpr int64_t kNoWindow = int64_t{1} << 30;

/// With P the softmax, and dS = scale * P * (d_output valueᵀ - rowsum(d_output * output)):
///   d_query = dS key,   d_key = dSᵀ query,   d_value = Pᵀ d_output
///   d_sinks -= the sum over tokens of exp(sinks - log_sum_exp) * rowsum(d_output * output)
struct AttentionBackward {
  Attention forward;
  Tensor d_output;
  Tensor d_query;
  Tensor d_key;
  Tensor d_value;
  Tensor d_sinks;              ///< Optional.
  int64_t longest_sample = 0;  ///< If it is known.
  int64_t kept_scores = 0;     ///< The workspace may hold so many values of dS for each query head. It changes no bit.

  int64_t longest() const { return longest_sample > 0 ? longest_sample : d_query.rows; }
};

/// As Attention, for the last tokens of one sample whose earlier keys and values were kept. The queries are those of
/// the last rows of `key`.
struct CachedAttention {
  Tensor query;  ///< [new tokens, query heads * head size]
  Tensor key;    ///< [all tokens, key heads * head size]
  Tensor value;
  int64_t head_size = 0;
  int64_t window = 0;
  float scale = 1;
  Tensor output;
  Tensor sinks;

  int64_t query_heads() const { return query.columns / head_size; }
  int64_t group() const { return query.columns / key.columns; }
  int64_t position_of(int64_t query_row) const { return key.rows - query.rows + query_row; }
};

enum class Activation : uint8_t {
  Silu,      ///< x * sigmoid(x)
  GeluTanh,  ///< x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³)))
};

/// output = activation(gate) * up
struct Glu {
  Tensor gate;
  Tensor up;
  Activation activation = Activation::Silu;
  Tensor output;
  Fp8Rows encoded;  ///< Optional: `output` once more, as EncodeFp8 gives it.
};

/// d_gate = d_output * up * activation'(gate),   d_up = d_output * activation(gate)
/// `d_gate` and `d_up` may be the same tensors as `gate` and `up`.
struct GluBackward {
  Glu forward;
  Tensor d_output;
  Tensor d_gate;
  Tensor d_up;
  Fp8Rows encoded;  ///< Optional: [d_gate | d_up], which must lie so, as EncodeFp8 gives it.
};

/// log_probs[i] = log softmax(logits[i])[targets[i]]. Given `weights`, it also overwrites the logits with the gradient
/// of the loss -sum(weights * log_probs), which is weights[i] * (softmax(logits[i]) - one_hot(targets[i])).
struct CrossEntropy {
  Tensor logits;     ///< [rows, vocabulary]
  Tensor targets;    ///< int32 [rows]
  Tensor weights;    ///< fp32 [rows], optional
  Tensor log_probs;  ///< fp32 [rows]
};

/// d_weight += d_outputᵀ input
struct WeightGradient {
  Tensor d_output;  ///< [tokens, outputs]
  Tensor input;     ///< [tokens, inputs]
  Tensor d_weight;  ///< fp32 [outputs, inputs]
};

/// target[indices[i] - first] += scale * source[i], where `target` has such a row.
struct ScatterRows {
  Tensor source;
  Tensor indices;  ///< int32 [source.rows]
  float scale = 1;
  Tensor target;  ///< fp32
  int64_t first = 0;
};

/// The gradient of a bias; with `normed`, of a gain; and with `norms` too, of DoRA's magnitudes. Each row is cut into
/// parts as wide as `total`. For each part v of `values`, and the same part x of `normed`:
///   total += v,   or   total += v * x / sqrt(mean(x²) + epsilon),   or   total += v * x / norms
struct SumRows {
  Tensor values;
  Tensor normed;  ///< Optional.
  float epsilon = 0;
  Tensor total;  ///< fp32 [width]
  Tensor norms;  ///< fp32 [width], optional

  int64_t parts() const { return values.columns / total.columns; }
};

/// total += sum(input), or sum(input²), in an order that depends only on the shape.
struct Sum {
  Tensor input;
  bool squares = false;
  Tensor total;  ///< fp32 [1]
};

/// On vectors, with g = gradient_scale * gradients:
///   mean = beta1 * mean + (1 - beta1) * g,   variance = beta2 * variance + (1 - beta2) * g²
///   values -= rate * (weight_decay * values + (mean / c1) / (sqrt(variance / c2) + epsilon))
/// where c1 = 1 - beta1^step and c2 = 1 - beta2^step. ops/adamw_update.h holds the arithmetic. `gradients` are fp32.
/// The others may be bf16, and with scales `mean` and `variance` are uint8 codes; ops/moment_codes.h says how both are
/// rounded. bf16 values do not go with fp32 moments.
struct AdamW {
  Tensor values;
  Tensor gradients;
  Tensor mean;
  Tensor variance;
  Tensor mean_scales;  ///< fp32 [values / kMomentBlock], optional
  Tensor variance_scales;
  double gradient_scale = 1;
  double rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  int64_t step = 1;
};

}  // namespace burnish::op

namespace burnish {

using Op = std::variant<op::Zero, op::Copy, op::FillRandom, op::GatherRows, op::AddNorm, op::NormBackward, op::Decode,
                        op::EncodeFp8, op::DecodeFp8, op::Fp8Product, op::QuantizedProduct, op::StageAdapters,
                        op::Linear, op::LinearBackward, op::RowNorms, op::ScaleColumns, op::Rope, op::RopeBackward,
                        op::Attention, op::AttentionBackward, op::CachedAttention, op::Glu, op::GluBackward, op::Route,
                        op::RouteBackward, op::ExpertLinear, op::ExpertGradient, op::ClampedGlu, op::ClampedGluBackward,
                        op::MixRows, op::MixRowsBackward, op::CrossEntropy, op::WeightGradient, op::ScatterRows,
                        op::SumRows, op::Sum, op::AdamW>;

/// "linear_backward" and so on.
std::string_view name_of(const Op& op);
std::span<const std::string_view> op_names();

/// The op itself, or the forward op that it holds, if that is a Linear; otherwise null.
const op::Linear* linear_of(const Op& op);

/// The same for an Attention.
const op::Attention* attention_of(const Op& op);

/// The tensors that an op writes.
std::vector<Tensor> results_of(const Op& op);

}  // namespace burnish
