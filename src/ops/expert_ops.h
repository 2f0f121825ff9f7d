// The ops of a mixture of experts; ops.h states the conventions. Each token chooses k experts, and each choice becomes
// a row. Rows are sorted by expert, so the host never needs to know how many an expert has.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace burnish::op {

/// All are contiguous.
struct Routing {
  Tensor experts;  ///< int32 [tokens, k]: each token's choices, best first
  Tensor weights;  ///< fp32 [tokens, k]
  Tensor rows;     ///< int32 [tokens, k]: the row of each choice. Those of one expert are in the order of their tokens.
  Tensor tokens;   ///< int32 [tokens * k]: the token of each row
  Tensor offsets;  ///< int32 [experts + 1]: where each expert's rows start
};

/// Each token chooses its k largest logits; of equal ones the first, and NaN counts as infinity. Their weights are the
/// softmax of all the token's logits, or with `among_chosen` of the chosen ones alone.
struct Route {
  Tensor logits;  ///< [tokens, experts]
  bool among_chosen = true;
  Routing routing;
};

/// With p that softmax, and d the gradient of an expert's weight, which is zero if it was not chosen:
///   d_logits = p * (d - sum(weights * d_weights))
struct RouteBackward {
  Route forward;
  Tensor d_weights;  ///< fp32 [tokens, k]
  Tensor d_logits;
};

/// For the rows of each expert e: output = scale * input weight[e]ᵀ + bias[e], or output += input weight[e]ᵀ.
struct ExpertLinear {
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
};

/// For the rows of each expert e: d_weight[e] += leftᵀ right
struct ExpertGradient {
  Tensor left;
  Tensor right;
  Tensor offsets;
  Tensor d_weight;  ///< fp32 [experts * left.columns, right.columns]
};

/// output[t] = addend[t] + the sum over j of weights[t, j] * source[rows[t, j]]
struct MixRows {
  Tensor source;
  Tensor rows;     ///< int32 [tokens, k], naming each row of `source` once
  Tensor weights;  ///< fp32 [tokens, k]; all ones if absent
  Tensor addend;   ///< Optional. `output` may be the same tensor.
  Tensor output;
};

/// d_weights[t, j] = d_output[t] · source[rows[t, j]], and that row of `source` then becomes weights[t, j] *
/// d_output[t].
struct MixRowsBackward {
  MixRows forward;
  Tensor d_output;
  Tensor d_weights;
};

/// With g = min(input[2 i], 7) and u = clamp(input[2 i + 1], -7, 7): output[i] = g * sigmoid(1.702 g) * (u + 1)
struct ClampedGlu {
  static constexpr float kLimit = 7;
  static constexpr float kSharpness = 1.702F;

  Tensor input;
  Tensor output;
};

/// Turns `forward.input` into its gradient, which is zero beyond the limits.
struct ClampedGluBackward {
  ClampedGlu forward;
  Tensor d_output;
};

}  // namespace burnish::op
