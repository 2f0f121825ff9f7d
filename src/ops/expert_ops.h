// The ops of a mixture of experts; ops.h states the conventions. Each token chooses k experts, and each choice becomes
// a row. Rows are sorted by expert, so the host never needs to know how many an expert has.
#pragma once

#include "ops/description.h"

namespace burnish::op {

/// All are contiguous.
struct Routing {
  Tensor experts;  ///< int32 [tokens, k]: each token's choices, best first
  Tensor weights;  ///< fp32 [tokens, k]
  Tensor rows;     ///< int32 [tokens, k]: the row of each choice. Those of one expert are in the order of their tokens.
  Tensor tokens;   ///< int32 [tokens * k]: the token of each row
  Tensor offsets;  ///< int32 [experts + 1]: where each expert's rows start
};

/// With z = logit_scale * logit, an expert's score is exp(z) or sigmoid(z).
enum class Scoring : uint8_t { Softmax, Sigmoid };

/// Each token chooses its k largest logits, or with a bias its k largest sigmoid(z) + choice_bias; of equal ones the
/// first, and NaN counts as infinity. A choice's weight is scale * expert_scales[expert] * score / divisor. With
/// `among_chosen` the divisor is the sum of the chosen scores. Otherwise it is that of all, or for sigmoids 1.
struct Route {
  static constexpr std::string_view kName = "route";
  static constexpr float kLeastSum = 1e-20F;  ///< Added to each sum, since sigmoids can all be zero.

  Tensor logits;  ///< [tokens, experts]
  bool among_chosen = true;
  Routing routing;
  Scoring scoring = Scoring::Softmax;
  float logit_scale = 1;  ///< Above zero.
  float scale = 1;
  Tensor choice_bias;  ///< fp32 [experts], optional, as is `expert_scales`
  Tensor expert_scales;

  Results results() const { return {routing.experts, routing.rows, routing.tokens, routing.offsets, routing.weights}; }
  Work work() const { return {.bytes = logits.bytes()}; }
};

/// The choices count as fixed.
struct RouteBackward {
  static constexpr std::string_view kName = "route_backward";
  using Forward = Route;

  Route forward;
  Tensor d_weights;  ///< fp32 [tokens, k]
  Tensor d_logits;
  Tensor d_expert_scales;  ///< [tokens, experts], optional: each token's term of that gradient

  Results results() const { return {d_expert_scales, d_logits}; }
  Work work() const { return {.bytes = d_logits.bytes()}; }
};

/// For the rows of each expert e: output = scale * input weight[e]ᵀ + bias[e], or output += input weight[e]ᵀ.
struct ExpertLinear {
  static constexpr std::string_view kName = "expert_linear";

  Tensor input;
  Tensor offsets;
  /// The experts' matrices, one below another. Each is [outputs, inputs], or with `inputs_first` its transpose.
  Tensor weight;
  Tensor exponents;  ///< If present, `weight` holds codes, and both are as ops/mxfp4.h says.
  bool inputs_first = false;
  Tensor bias;  ///< [experts, outputs], optional
  float scale = 1;
  bool accumulate = false;  ///< It goes with neither a bias nor a scale.
  Tensor output;

  int64_t experts() const { return offsets.columns - 1; }
  Results results() const { return {output}; }
  Work work() const {
    return {2 * input.size() * output.columns,
            input.bytes() + weight.bytes() + exponents.bytes() + (accumulate ? output.bytes() : 0)};
  }
};

/// For the rows of each expert e: d_weight[e] += leftᵀ right
struct ExpertGradient {
  static constexpr std::string_view kName = "expert_gradient";

  Tensor left;
  Tensor right;
  Tensor offsets;
  Tensor d_weight;  ///< fp32 [experts * left.columns, right.columns]

  Results results() const { return {d_weight}; }
  Work work() const { return {2 * left.size() * right.columns, left.bytes() + right.bytes() + d_weight.bytes()}; }
};

/// output[t] = addend[t] + the sum over j of weights[t, j] * source[rows[t, j]]
struct MixRows {
  static constexpr std::string_view kName = "mix_rows";

  Tensor source;
  Tensor rows;     ///< int32 [tokens, k], naming each row of `source` once
  Tensor weights;  ///< fp32 [tokens, k]; all ones if absent
  Tensor addend;   ///< Optional. `output` may be the same tensor.
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = source.bytes() + addend.bytes()}; }
};

/// d_weights[t, j] = d_output[t] · source[rows[t, j]], and that row of `source` then becomes weights[t, j] *
/// d_output[t].
struct MixRowsBackward {
  static constexpr std::string_view kName = "mix_rows_backward";
  using Forward = MixRows;

  MixRows forward;
  Tensor d_output;
  Tensor d_weights;

  Results results() const { return {d_weights, forward.source}; }
  Work work() const { return {.bytes = forward.source.bytes() + d_output.bytes()}; }
};

/// With g = min(input[2 i], 7) and u = clamp(input[2 i + 1], -7, 7): output[i] = g * sigmoid(1.702 g) * (u + 1)
struct ClampedGlu {
  static constexpr std::string_view kName = "clamped_glu";
  static constexpr float kLimit = 7;
  static constexpr float kSharpness = 1.702F;

  Tensor input;
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// Turns `forward.input` into its gradient, which is zero beyond the limits.
struct ClampedGluBackward {
  static constexpr std::string_view kName = "clamped_glu_backward";
  using Forward = ClampedGlu;

  ClampedGlu forward;
  Tensor d_output;

  Results results() const { return {forward.input}; }
  Work work() const { return {.bytes = 3 * d_output.bytes()}; }
};

}  // namespace burnish::op
