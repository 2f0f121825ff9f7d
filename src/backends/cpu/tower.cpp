// A tower's norm, clamp and standardisation. Its GELU lies with the other activations, in glu.cpp.
#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/tower.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// One row of a LayerNorm's input, with its mean removed and divided by its deviation.
class Normalised {
 public:
  /// The variance is taken around the mean, since mean(x²) - mean(x)² would lose its digits under a large mean.
  Normalised(const op::LayerNorm& op, int64_t row) : x_(op.input.row<float>(row)), width_(op.input.columns) {
    Vector sum = splat(0);
    for (int64_t i = 0; i < width_; i += kLanes) sum = sum + load(x_ + i, width_ - i);
    mean_ = mean_of(sum);
    Vector squares = splat(0);
    for (int64_t i = 0; i < width_; i += kLanes) squares = hn::MulAdd(centred(i), centred(i), squares);
    inverse_deviation_ = 1 / std::sqrt(mean_of(squares) + op.epsilon);
  }

  /// Lanes past the row's end are zero.
  Vector from(int64_t column) const { return centred(column) * splat(inverse_deviation_); }
  float inverse_deviation() const { return inverse_deviation_; }
  float mean_of(Vector sums) const { return sum_of_lanes(sums) / static_cast<float>(width_); }

 private:
  Vector centred(int64_t column) const { return load(x_ + column, width_ - column, mean_) - splat(mean_); }

  const float* x_;
  int64_t width_;
  float mean_ = 0;
  float inverse_deviation_ = 0;
};

void layer_norm_row(const op::LayerNorm& op, int64_t row) {
  const Normalised n(op, row);
  for (int64_t i = 0, left = op.input.columns; left > 0; i += kLanes, left -= kLanes) {
    store(hn::MulAdd(n.from(i), load(op.gain.row<float>() + i, left), load(op.bias.row<float>() + i, left)),
          op.output.row<float>(row) + i, left);
  }
}

void layer_norm_backward_row(const op::LayerNormBackward& op, int64_t row) {
  const Normalised n(op.forward, row);
  const auto* gain = op.forward.gain.row<float>();
  const auto* d_output = op.d_output.row<float>(row);
  Vector sum = splat(0);
  Vector projection = splat(0);
  for (int64_t i = 0, left = op.d_output.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector g = load(d_output + i, left) * load(gain + i, left);
    sum = sum + g;
    projection = hn::MulAdd(g, n.from(i), projection);
  }
  const Vector mean = splat(n.mean_of(sum));
  const Vector along_n = splat(n.mean_of(projection));
  for (int64_t i = 0, left = op.d_output.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector d = load(d_output + i, left);
    const Vector normalised = n.from(i);
    if (op.gain_terms) store(d * normalised, op.gain_terms.row<float>(row) + i, left);
    store(hn::NegMulAdd(normalised, along_n, d * load(gain + i, left) - mean) * splat(n.inverse_deviation()),
          op.d_input.row<float>(row) + i, left);
  }
}

/// Min and Max would not keep a NaN on every processor.
void clamp_row(const op::Clamp& op, int64_t row) {
  const Vector low = splat(*op.low.row<float>());
  const Vector high = splat(*op.high.row<float>());
  for (int64_t i = 0, left = op.input.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector x = load(op.input.row<float>(row) + i, left);
    const Vector raised = hn::IfThenElse(x < low, low, x);
    store(hn::IfThenElse(raised > high, high, raised), op.output.row<float>(row) + i, left);
  }
}

void clamp_backward_row(const op::ClampBackward& op, int64_t row) {
  const Vector low = splat(*op.forward.low.row<float>());
  const Vector high = splat(*op.forward.high.row<float>());
  auto* gradient = op.gradient.row<float>(row);
  for (int64_t i = 0, left = op.gradient.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector x = load(op.forward.input.row<float>(row) + i, left);
    store(hn::IfThenZeroElse(hn::Or(hn::Lt(x, low), hn::Gt(x, high)), load(gradient + i, left)), gradient + i, left);
  }
}

void standardize_row(const op::Standardize& op, int64_t row) {
  for (int64_t i = 0, left = op.input.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector shift = op.shifts ? load(op.shifts.row<float>() + i, left) : splat(0);
    const Vector shifted = hn::MulSub(splat(op.scale), load(op.input.row<float>(row) + i, left), shift);
    store(shifted * load(op.factors.row<float>() + i, left), op.output.row<float>(row) + i, left);
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(layer_norm_row);
HWY_EXPORT(layer_norm_backward_row);
HWY_EXPORT(clamp_row);
HWY_EXPORT(clamp_backward_row);
HWY_EXPORT(standardize_row);

void run(const op::LayerNorm& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(layer_norm_row)(op, row); });
}

void run(const op::LayerNormBackward& op, const Resources& resources) {
  resources.team.for_rows(op.d_output, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(layer_norm_backward_row)(op, row); });
}

void run(const op::Clamp& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(clamp_row)(op, row); });
}

void run(const op::ClampBackward& op, const Resources& resources) {
  resources.team.for_rows(op.gradient, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(clamp_backward_row)(op, row); });
}

void run(const op::Standardize& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(standardize_row)(op, row); });
}

}  // namespace burnish::cpu
#endif
