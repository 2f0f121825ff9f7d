#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/glu.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

struct Activated {
  Vector value;
  Vector slope;
};

/// Both activations are x * sigmoid(z): z is x for SiLU, and twice the argument of tanh for GELU.
HWY_INLINE Activated activate(op::Activation activation, Vector x) {
  const Vector one = splat(1);
  Vector z = x;
  Vector z_slope = one;
  if (activation == op::Activation::GeluTanh) {
    constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    constexpr float kCubic = kLinear * 0.044715F;
    z = x * hn::MulAdd(x * x, splat(kCubic), splat(kLinear));
    z_slope = hn::MulAdd(x * x, splat(3 * kCubic), splat(kLinear));
  }
  // The sigmoids of |z| and -|z|. Neither overflows, and neither is a difference of close numbers.
  const Vector e = exp(hn::Neg(hn::Abs(z)));
  const Vector high = one / (one + e);
  const Vector low = e * high;
  const Vector sigmoid = hn::IfThenElse(z < splat(0), low, high);
  return {x * sigmoid, hn::MulAdd(high * low * x, z_slope, sigmoid)};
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

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(glu_row);
HWY_EXPORT(glu_backward_row);

void run(const op::Glu& op, const Resources& resources) {
  resources.team.for_rows(op.gate, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(glu_row)(op, row); });
}

void run(const op::GluBackward& op, const Resources& resources) {
  resources.team.for_rows(op.d_output, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(glu_backward_row)(op, row); });
}

}  // namespace burnish::cpu
#endif
