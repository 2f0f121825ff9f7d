// Rotary positions and attention; ops.h states the conventions.
#pragma once

#include <algorithm>

#include "ops/row_ops.h"

namespace burnish::op {

/// For each head x of each token: y = rms_norm(x) if there are norms, else x. Then, for i below h, the pairs,
///   output[i] = y[i] cos[i] - y[i + h] sin[i],   output[i + h] = y[i + h] cos[i] + y[i] sin[i]
/// `output` may be the same tensor as `input`.
struct Rope {
  static constexpr std::string_view kName = "rope";

  Tensor input;      ///< [tokens, (query heads + key heads) * head size]
  Tensor positions;  ///< int32 [tokens]
  Tensor rotations;  ///< fp32 [positions, 2 h]: h cosines, then h sines
  int64_t query_heads = 0;
  RmsNorm query_norm;  ///< Both gains are present, or neither.
  RmsNorm key_norm;
  Tensor output;
  /// Values that end each head and do not turn. The norms cover them too. Without norms, it must then work in place.
  int64_t unrotated = 0;
  /// Optional, where nothing is unrotated: the turned keys and `value` also go to the cache, as in AppendToCache.
  Tensor value;
  Tensor places;
  Tensor cache;

  int64_t head_size() const { return rotations.columns + unrotated; }
  Results results() const { return {cache, output}; }
  Work work() const { return {.bytes = input.bytes() + 3 * value.bytes() - cache.bytes()}; }
};

/// Turns `gradient` from d_output into d_input. `forward.input` is read only if there are norms.
struct RopeBackward {
  static constexpr std::string_view kName = "rope_backward";
  using Forward = Rope;

  Rope forward;
  Tensor gradient;

  Results results() const { return {gradient}; }
  Work work() const { return {.bytes = gradient.bytes() * (forward.query_norm.gain ? 2 : 1)}; }
};

/// Attention within each sample of a flat batch: output = softmax(scale * query keyᵀ) value. The query at position i of
/// its sample sees the keys j with i - window < j <= i + its `ahead`. Query head h uses key and value head
/// h / (query heads / key heads).
struct Attention {
  static constexpr std::string_view kName = "attention";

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
  /// int32 [tokens], optional: how many later tokens each one sees. Those of an image see all of it, so this counts
  /// down to 0 along each image, which lies whole in one sample, and is 0 elsewhere. Without it, attention is causal.
  Tensor ahead;
  int64_t total_ahead = 0;  ///< The sum of `ahead`, for `work` alone.

  int64_t samples() const { return offsets.columns - 1; }
  int64_t query_heads() const { return query.columns / head_size; }
  int64_t key_heads() const { return key.columns / head_size; }
  /// One product takes 2 flops for each element of each query and each key that it sees, if the samples are alike.
  int64_t product_flops() const {
    const int64_t length = query.rows / samples();
    const int64_t seen = std::min(window, length);
    return 2 * query.columns * (samples() * (seen * length - seen * (seen - 1) / 2) + total_ahead);
  }
  Results results() const { return {output, log_sum_exp}; }
  Work work() const { return {2 * product_flops(), query.bytes() + 2 * key.bytes()}; }
};

inline constexpr int64_t kNoWindow = int64_t{1} << 30;

/// With P the softmax, and dS = scale * P * (d_output valueᵀ - rowsum(d_output * output)):
///   d_query = dS key,   d_key = dSᵀ query,   d_value = Pᵀ d_output
///   d_sinks -= the sum over tokens of exp(sinks - log_sum_exp) * rowsum(d_output * output)
struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  using Forward = Attention;

  Attention forward;
  Tensor d_output;
  Tensor d_query;
  Tensor d_key;
  Tensor d_value;
  Tensor d_sinks;              ///< Optional.
  int64_t longest_sample = 0;  ///< If it is known.
  int64_t kept_scores = 0;     ///< The workspace may hold so many values of dS for each query head. It changes no bit.
  Rope rope;                   ///< Optional, and of the queries alone: its RopeBackward follows, on `d_query`.

  int64_t longest() const { return longest_sample > 0 ? longest_sample : d_query.rows; }
  Results results() const { return {d_sinks, d_query, d_key, d_value}; }
  Work work() const { return {5 * forward.product_flops(), 3 * d_query.bytes() + 2 * d_key.bytes()}; }
};

}  // namespace burnish::op
