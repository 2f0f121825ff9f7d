#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/glu.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// z is x for SiLU, and twice the argument of tanh for GELU.
HWY_INLINE Activated activate(op::Activation activation, Vector x) {
  if (activation == op::Activation::Silu) return times_sigmoid(x, x, splat(1));
  if (activation == op::Activation::Sigmoid) return sigmoid(x);
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float kCubic = kLinear * 0.044715F;
  return times_sigmoid(x, x * hn::MulAdd(x * x, splat(kCubic), splat(kLinear)),
                       hn::MulAdd(x * x, splat(3 * kCubic), splat(kLinear)));
}

void glu_row(const op::Glu& op, int64_t row) {
  const auto* gate = op.gate.row<float>(row);
  const auto* up = op.up.row<float>(row);
  auto* output = op.output.row<float>(row);
  for (int64_t i = 0, left = op.gate.columns; left > 0; i += kLanes, left -= kLanes) {
    store(activate(op.activation, load(gate + i, left)).value * load(up + i, left), output + i, left);
  }
}

void glu_backward_row(const op::GluBackward& op, int64_t row) {
  const auto* gate = op.forward.gate.row<float>(row);
  const auto* up = op.forward.up.row<float>(row);
  const auto* d_output = op.d_output.row<float>(row);
  auto* d_gate = op.d_gate.row<float>(row);
  auto* d_up = op.d_up.row<float>(row);
  for (int64_t i = 0, left = op.d_output.columns; left > 0; i += kLanes, left -= kLanes) {
    const Activated activated = activate(op.forward.activation, load(gate + i, left));
    const Vector d = load(d_output + i, left);
    store(d * load(up + i, left) * activated.slope, d_gate + i, left);
    store(d * activated.value, d_up + i, left);
  }
}

/// Towers use it only on their few merged rows, so erfc may take one lane at a time. Unlike 1 + erf, it keeps its
/// digits where it is small.
HWY_INLINE Activated exact_gelu(Vector x) {
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = std::erfc(-lane / std::numbers::sqrt2_v<float>) / 2;
  constexpr auto kDensityAtZero = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return {x * load(lanes), hn::MulAdd(x * splat(kDensityAtZero), exp(x * x * splat(-0.5F)), load(lanes))};
}

/// Without `d_output` it is the forward op.
void gelu_row(const op::GeluBackward& op, int64_t row) {
  const op::Gelu& forward = op.forward;
  for (int64_t i = 0, left = forward.input.columns; left > 0; i += kLanes, left -= kLanes) {
    const Vector x = load(forward.input.row<float>(row) + i, left);
    const Activated activated = forward.is_exact ? exact_gelu(x) : activate(op::Activation::GeluTanh, x);
    if (op.d_output) {
      store(load(op.d_output.row<float>(row) + i, left) * activated.slope, op.d_input.row<float>(row) + i, left);
    } else {
      store(activated.value, forward.output.row<float>(row) + i, left);
    }
  }
}

/// Without `d_output` it is the forward op.
void clamped_glu_row(const op::ClampedGluBackward& op, int64_t row) {
  const Vector limit = splat(op::ClampedGlu::kLimit);
  const Vector sharpness = splat(op::ClampedGlu::kSharpness);
  for (int64_t i = 0, left = op.forward.output.columns; left > 0; i += kLanes, left -= kLanes) {
    float* input = op.forward.input.row<float>(row) + 2 * i;
    const int64_t count = 2 * std::min(left, kLanes);
    float halves[2][kLanes] = {};
    for (int64_t j = 0; j < count; ++j) halves[j % 2][j / 2] = input[j];
    const auto gate_is_beyond = load(halves[0]) > limit;
    const auto up_is_beyond = hn::Abs(load(halves[1])) > limit;
    const Vector gate = hn::IfThenElse(gate_is_beyond, limit, load(halves[0]));
    const Vector up = hn::IfThenElse(up_is_beyond, hn::CopySign(limit, load(halves[1])), load(halves[1])) + splat(1);
    const Activated activated = times_sigmoid(gate, sharpness * gate, sharpness);
    if (!op.d_output) {
      store(activated.value * up, op.forward.output.row<float>(row) + i, left);
      continue;
    }
    const Vector d = load(op.d_output.row<float>(row) + i, left);
    store(hn::IfThenZeroElse(gate_is_beyond, d * up * activated.slope), halves[0]);
    store(hn::IfThenZeroElse(up_is_beyond, d * activated.value), halves[1]);
    for (int64_t j = 0; j < count; ++j) input[j] = halves[j % 2][j / 2];
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(glu_row);
HWY_EXPORT(glu_backward_row);
HWY_EXPORT(gelu_row);
HWY_EXPORT(clamped_glu_row);

void run(const op::Glu& op, const Resources& resources) {
  resources.team.for_rows(op.gate, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(glu_row)(op, row); });
}

void run(const op::GluBackward& op, const Resources& resources) {
  resources.team.for_rows(op.d_output, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(glu_backward_row)(op, row); });
}

void run(const op::Gelu& op, const Resources& resources) { run(op::GeluBackward{op}, resources); }

void run(const op::GeluBackward& op, const Resources& resources) {
  resources.team.for_rows(op.forward.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(gelu_row)(op, row); });
}

void run(const op::ClampedGlu& op, const Resources& resources) { run(op::ClampedGluBackward{op}, resources); }

void run(const op::ClampedGluBackward& op, const Resources& resources) {
  resources.team.for_rows(op.forward.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(clamped_glu_row)(op, row); });
}

}  // namespace burnish::cpu
#endif
