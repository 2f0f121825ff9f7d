// The gradients of trained weights, and the optimizer; ops.h states the conventions.
#pragma once

#include "ops/description.h"

namespace burnish::op {

/// d_weight += d_outputᵀ input
struct WeightGradient {
  static constexpr std::string_view kName = "weight_gradient";

  Tensor d_output;  ///< [tokens, outputs]
  Tensor input;     ///< [tokens, inputs]
  Tensor d_weight;  ///< fp32 [outputs, inputs]

  Results results() const { return {d_weight}; }
  Work work() const { return {2 * input.rows * d_weight.size(), input.bytes() + d_output.bytes() + d_weight.bytes()}; }
};

/// target[indices[i] - first] += scale * source[i], where `target` has such a row.
struct ScatterRows {
  static constexpr std::string_view kName = "scatter_rows";

  Tensor source;
  Tensor indices;  ///< int32 [source.rows]
  float scale = 1;
  Tensor target;  ///< fp32
  int64_t first = 0;

  Results results() const { return {target}; }
  Work work() const { return {.bytes = source.bytes()}; }
};

/// The gradient of a bias; with `normed`, of a gain; and with `norms` too, of DoRA's magnitudes. Each row is cut into
/// parts as wide as `total`. For each part v of `values`, and the same part x of `normed`:
///   total += v,   or   total += v * x / sqrt(mean(x²) + epsilon),   or   total += v * x / norms
struct SumRows {
  static constexpr std::string_view kName = "sum_rows";

  Tensor values;
  Tensor normed;  ///< Optional.
  float epsilon = 0;
  Tensor total;  ///< fp32 [width]
  Tensor norms;  ///< fp32 [width], optional

  int64_t parts() const { return values.columns / total.columns; }
  Results results() const { return {total}; }
  Work work() const { return {.bytes = values.bytes() + normed.bytes()}; }
};

/// total += sum(input), or sum(input²), in an order that depends only on the shape.
struct Sum {
  static constexpr std::string_view kName = "sum";

  Tensor input;
  bool squares = false;
  Tensor total;  ///< fp32 [1]

  Results results() const { return {total}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// On vectors, with g = gradient_scale * gradients:
///   mean = beta1 * mean + (1 - beta1) * g,   variance = beta2 * variance + (1 - beta2) * g²
///   values -= rate * (weight_decay * values + (mean / c1) / (sqrt(variance / c2) + epsilon))
/// where c1 = 1 - beta1^step and c2 = 1 - beta2^step. ops/adamw_update.h holds the arithmetic. `gradients` are fp32.
/// The others may be bf16, and with scales `mean` and `variance` are uint8 codes; ops/moment_codes.h says how both are
/// rounded. bf16 values do not go with fp32 moments.
struct AdamW {
  static constexpr std::string_view kName = "adamw";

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

  Results results() const { return {values, mean, variance, mean_scales, variance_scales}; }
  Work work() const { return {.bytes = values.bytes() + gradients.bytes() + 2 * mean.bytes()}; }
};

/// PoLoRA (Ghosh, Parshakova and Gower): an orthogonalised, preconditioned step for each adapter's pair of factors.
/// X is one of A and Bᵀ, both [rank, columns], and Y is the other. With g = gradient_scale * X's gradients:
///   mean = beta1 * mean + (1 - beta1) * g,   M = beta1 * mean + (1 - beta1) * g
///   Q_X = diag(curvature / max(curvature) + 1e-4), where 0 / 0 is 1
///   C = root(Y Q_Y Yᵀ, 1e-4),   Z = C M Q_X^-½,   D = C root(Z Zᵀ, 1e-5) Z Q_X^-½
///   X -= rate / (|X| + |Y|) * D / |D|
///   curvature = 0.99 * curvature + 0.01 * the mean square of each column of C g
/// Here root(S, d) = (S + d λ(S) I)^-½, or 0 if S is, and |X|² = λ(X Xᵀ). λ(S) = tr(S²⁵⁷) / tr(S²⁵⁶) stands for the
/// largest eigenvalue. Both factors read the old X, Y and curvature. All tensors but the table are fp32 vectors.
struct PoLora {
  static constexpr std::string_view kName = "polora";
  static constexpr int kMostRank = 128;

  /// X[i][k] is number `first + i * row_stride + k * column_stride` of the values, the gradients and the mean.
  struct Factor {
    int32_t rank;
    int32_t columns;
    int32_t first;
    int32_t row_stride;
    int32_t column_stride;
    int32_t first_curvature;
  };
  static constexpr int64_t kPairColumns = 2 * sizeof(Factor) / sizeof(int32_t);

  Tensor pairs;  ///< int32 [pairs, kPairColumns]: two Factors in each row
  int64_t largest_rank = 0;
  Tensor values;
  Tensor gradients;
  Tensor mean;
  Tensor curvature;  ///< One for each column of each factor.
  double gradient_scale = 1;
  double rate = 0;
  double beta1 = 0;

  Results results() const { return {mean, curvature, values}; }
  Work work() const { return {.flops = 16 * largest_rank * values.size(), .bytes = 3 * values.bytes()}; }
};

}  // namespace burnish::op
