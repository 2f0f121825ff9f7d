// Ops that carry a state along each sample of a flat batch; ops.h states the conventions. The state is zero where a
// sample starts, so no bit of one sample's results depends on another sample.
#pragma once

#include "ops/description.h"

namespace burnish::op {

/// In generation, where each sample's state waits between passes. In training all three are absent.
struct Carry {
  Tensor states;   ///< fp32 [slots, the op's state]
  Tensor slots;    ///< int32 [samples]: each sample's row of `states`
  Tensor earlier;  ///< int32 [samples]: its tokens in earlier passes. With none, the row is written but not read.
};

inline constexpr int64_t kMaxTaps = 4;

/// Convolves each channel over time, with c[t] = the sum over j of weight[:, j] * u[t - (taps - 1) + j].
///   Without gates:  u = input,               output = silu(c)
///   With both:      u = input * input_gate,  output = c * output_gate
/// The state is the last taps - 1 rows of u, oldest first.
struct Convolve {
  static constexpr std::string_view kName = "convolve";

  Tensor input;  ///< [tokens, channels]
  Tensor input_gate;
  Tensor output_gate;
  Tensor weight;   ///< fp32 [channels, taps], contiguous, with 2 to kMaxTaps taps
  Tensor offsets;  ///< int32 [samples + 1], rising from 0 to tokens
  Carry carry;
  Tensor output;

  int64_t samples() const { return offsets.columns - 1; }
  int64_t taps() const { return weight.columns; }
  Results results() const { return {carry.states, output}; }
  Work work() const { return {.bytes = input.bytes() + 2 * input_gate.bytes()}; }
};

/// No result overlaps an operand, and `forward.output` is not read.
struct ConvolveBackward {
  static constexpr std::string_view kName = "convolve_backward";
  using Forward = Convolve;

  Convolve forward;
  Tensor d_output;
  Tensor d_input;
  Tensor d_input_gate;
  Tensor d_output_gate;
  Tensor d_weight;  ///< Optional. It is added to.

  Results results() const { return {d_weight, d_input_gate, d_output_gate, d_input}; }
  Work work() const { return {.bytes = forward.work().bytes + d_output.bytes()}; }
};

/// The tokens that a chunked scan takes at once.
inline constexpr int64_t kScanChunk = 64;

/// The gated delta rule. Value head h uses query and key head h / (value heads / key heads). For each of its tokens:
///   k = key / sqrt(sum(key²) + 1e-6),   q = query / sqrt(sum(query²) + 1e-6) / sqrt(key size)
///   S = S * exp(-exp(log_rates[h]) * softplus(decay + decay_bias[h]))
///   S = S + k (sigmoid(strength) * (value - Sᵀ k))ᵀ
///   output = Sᵀ q
/// The state is S, [key size, value size], for each value head.
struct DeltaRule {
  static constexpr std::string_view kName = "delta_rule";
  static constexpr float kEpsilon = 1e-6F;

  Tensor query;  ///< [tokens, key heads * key size], as is `key`
  Tensor key;
  Tensor value;  ///< [tokens, value heads * value size], as is `output`
  Tensor decay;  ///< [tokens, value heads], as is `strength`. Their rows need not be aligned.
  Tensor strength;
  Tensor log_rates;  ///< fp32 [value heads], as is `decay_bias`
  Tensor decay_bias;
  Tensor offsets;  ///< int32 [samples + 1], rising from 0 to tokens
  int64_t key_size = 0;
  Carry carry;
  Tensor output;

  int64_t samples() const { return offsets.columns - 1; }
  int64_t key_heads() const { return key.columns / key_size; }
  int64_t value_heads() const { return decay.columns; }
  int64_t value_size() const { return value.columns / value_heads(); }
  Results results() const { return {carry.states, output}; }
  Work work() const { return {6 * key_size * value.size(), 2 * key.bytes() + value.bytes()}; }
};

/// No result overlaps an operand.
struct DeltaRuleBackward {
  static constexpr std::string_view kName = "delta_rule_backward";
  using Forward = DeltaRule;

  DeltaRule forward;
  Tensor d_output;
  Tensor d_query;
  Tensor d_key;
  Tensor d_value;
  Tensor d_decay;
  Tensor d_strength;
  Tensor d_log_rates;  ///< Optional and added to, as is `d_decay_bias`.
  Tensor d_decay_bias;

  Results results() const { return {d_log_rates, d_decay_bias, d_decay, d_strength, d_query, d_key, d_value}; }
  Work work() const { return {2 * forward.work().flops, forward.work().bytes + d_output.bytes()}; }
};

}  // namespace burnish::op
