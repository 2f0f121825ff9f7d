#include <cmath>
#include <span>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/norm_and_rope.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

float inverse_rms(const float* x, const op::RmsNorm& norm) {
  const int64_t width = norm.gain.columns;
  return 1 / std::sqrt(dot(x, x, width) / static_cast<float>(width) + norm.epsilon);
}

/// `y` may be `x`.
void normalise(const float* x, const op::RmsNorm& norm, float* y) {
  const Vector r = splat(inverse_rms(x, norm));
  const Vector offset = splat(norm.gain_offset);
  const auto* gain = norm.gain.row<float>();
  for (int64_t i = 0, left = norm.gain.columns; left > 0; i += kLanes, left -= kLanes) {
    store(load(x + i, left) * r * (offset + load(gain + i, left)), y + i, left);
  }
}

/// `d_bypass` may be null, and `d_x` may be it or `d_y`.
void normalise_backward(const float* x, const op::RmsNorm& norm, const float* d_y, const float* d_bypass, float* d_x) {
  const int64_t width = norm.gain.columns;
  const Vector offset = splat(norm.gain_offset);
  const auto* gain = norm.gain.row<float>();
  Vector sum = splat(0);
  for (int64_t i = 0, left = width; left > 0; i += kLanes, left -= kLanes) {
    sum = hn::MulAdd(load(d_y + i, left) * (offset + load(gain + i, left)), load(x + i, left), sum);
  }
  const float r = inverse_rms(x, norm);
  const Vector along_x = splat(r * r * sum_of_lanes(sum) / static_cast<float>(width));
  for (int64_t i = 0, left = width; left > 0; i += kLanes, left -= kLanes) {
    const Vector g = load(d_y + i, left) * (offset + load(gain + i, left));
    const Vector bypass = d_bypass != nullptr ? load(d_bypass + i, left) : splat(0);
    store(hn::MulAdd(splat(r), hn::NegMulAdd(load(x + i, left), along_x, g), bypass), d_x + i, left);
  }
}

/// Turns a head by the token's angles, or back if `direction` is -1. `y` may be `x`.
void rotate(const float* x, const op::Rope& op, int64_t token, float direction, float* y) {
  const auto* rotations = op.rotations.row<float>(op.positions.row<int32_t>()[token]);
  const int64_t half = op.rotations.columns / 2;
  for (int64_t i = 0, left = half; left > 0; i += kLanes, left -= kLanes) {
    const Vector cos = load(rotations + i, left);
    const Vector sin = splat(direction) * load(rotations + half + i, left);
    const Vector low = load(x + i, left);
    const Vector high = load(x + half + i, left);
    store(hn::NegMulAdd(high, sin, low * cos), y + i, left);
    store(hn::MulAdd(low, sin, high * cos), y + half + i, left);
  }
}

/// `b` may be null, and `sum` may be either.
void add_rows(const float* a, const float* b, int64_t width, float* sum) {
  for (int64_t i = 0, left = width; left > 0; i += kLanes, left -= kLanes)
    store(load(a + i, left) + (b != nullptr ? load(b + i, left) : splat(0)), sum + i, left);
}

void scale_row(const Tensor& scale, const Tensor& matrix, int64_t row) {
  if (!scale) return;
  for (float& value : std::span(matrix.row<float>(row), matrix.columns)) value *= *scale.row<float>();
}

void add_norm_row(const op::AddNorm& op, int64_t row) {
  const auto* x = op.input.row<float>(row);
  if (op.addend) {
    add_rows(x, op.addend.row<float>(row), op.input.columns, op.sum.row<float>(row));
    scale_row(op.scale, op.sum, row);
    x = op.sum.row<float>(row);
  }
  if (!op.norm.gain) return add_rows(x, nullptr, op.input.columns, op.output.row<float>(row));
  normalise(x, op.norm, op.output.row<float>(row));
}

void norm_backward_row(const op::NormBackward& op, int64_t row) {
  const auto* d_output = op.d_output.row<float>(row);
  const float* d_bypass = op.d_bypass ? op.d_bypass.row<float>(row) : nullptr;
  if (op.norm.gain) {
    normalise_backward(op.input.row<float>(row), op.norm, d_output, d_bypass, op.d_input.row<float>(row));
  } else {
    add_rows(d_output, d_bypass, op.input.columns, op.d_input.row<float>(row));
  }
  scale_row(op.scale, op.d_input, row);
}

/// Without `d_output` it is the forward op.
void head_norm_row(const op::HeadNormBackward& op, int64_t token) {
  const op::HeadNorm& forward = op.forward;
  const int64_t size = forward.head_size;
  for (int64_t first = 0; first < forward.input.columns; first += size) {
    const auto head = [&](const Tensor& matrix) { return matrix.row<float>(token) + first; };
    const float* x = head(forward.input);
    const float r = 1 / std::sqrt(dot(x, x, size) / static_cast<float>(size) + forward.epsilon);
    for (int64_t i = 0, left = size; left > 0; i += kLanes, left -= kLanes) {
      const Vector gain = splat(r) * (forward.gain ? load(forward.gain.row<float>() + i, left) : splat(1));
      const Vector z = forward.gate ? load(head(forward.gate) + i, left) : splat(0);
      const Activated gate = forward.gate ? times_sigmoid(z, z, splat(1)) : Activated{splat(1), splat(0)};
      if (!op.d_output) {
        store(load(x + i, left) * gain * gate.value, head(forward.output) + i, left);
        continue;
      }
      const Vector d = load(head(op.d_output) + i, left) * gain;
      if (forward.gate) store(d * load(x + i, left) * gate.slope, head(op.d_gate) + i, left);
      store(d * gate.value, head(op.d_input) + i, left);
    }
    if (!op.d_output) continue;
    float* d_x = head(op.d_input);
    const Vector along_x = splat(r * r * dot(d_x, x, size) / static_cast<float>(size));
    for (int64_t i = 0, left = size; left > 0; i += kLanes, left -= kLanes)
      store(hn::NegMulAdd(load(x + i, left), along_x, load(d_x + i, left)), d_x + i, left);
  }
}

void rope_row(const op::Rope& op, int64_t token) {
  const int64_t size = op.head_size();
  for (int64_t head = 0; head < op.input.columns / size; ++head) {
    const op::RmsNorm& norm = head < op.query_heads ? op.query_norm : op.key_norm;
    const float* x = op.input.row<float>(token) + head * size;
    float* y = op.output.row<float>(token) + head * size;
    if (norm.gain) normalise(x, norm, y);
    rotate(norm.gain ? y : x, op, token, 1, y);
  }
}

void rope_backward_row(const op::RopeBackward& op, int64_t token) {
  const op::Rope& forward = op.forward;
  const int64_t size = forward.head_size();
  for (int64_t head = 0; head < op.gradient.columns / size; ++head) {
    const op::RmsNorm& norm = head < forward.query_heads ? forward.query_norm : forward.key_norm;
    float* gradient = op.gradient.row<float>(token) + head * size;
    rotate(gradient, forward, token, -1, gradient);
    if (norm.gain) normalise_backward(forward.input.row<float>(token) + head * size, norm, gradient, nullptr, gradient);
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(add_norm_row);
HWY_EXPORT(norm_backward_row);
HWY_EXPORT(head_norm_row);
HWY_EXPORT(rope_row);
HWY_EXPORT(rope_backward_row);

void run(const op::AddNorm& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(add_norm_row)(op, row); });
}

void run(const op::NormBackward& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(norm_backward_row)(op, row); });
}

void run(const op::HeadNorm& op, const Resources& resources) { run(op::HeadNormBackward{op}, resources); }

void run(const op::HeadNormBackward& op, const Resources& resources) {
  resources.team.for_rows(op.forward.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(head_norm_row)(op, row); });
}

void run(const op::Rope& op, const Resources& resources) {
  resources.team.for_rows(op.input, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(rope_row)(op, row); });
  if (op.cache) run(op::appending_of(op), resources);
}

void run(const op::RopeBackward& op, const Resources& resources) {
  resources.team.for_rows(op.gradient, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(rope_backward_row)(op, row); });
}

}  // namespace burnish::cpu
#endif
