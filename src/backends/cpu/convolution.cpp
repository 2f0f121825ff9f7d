// A task takes a strip of channels through all the tokens, so that a weight's gradient and a state have one writer.
#include <cstring>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = 128;
constexpr int64_t kLast = op::kMaxTaps - 1;

/// A row of the strip for each tap. With fewer taps than the most, the first rows are unused.
using TapRows = float[op::kMaxTaps][kStrip];

struct Strip {
  const op::Convolve& op;
  int64_t first;
  int64_t width;
  int64_t unused = op::kMaxTaps - op.taps();
  TapRows taps = {};
  TapRows window = {};  ///< u, up to the newest token.

  Strip(const op::Convolve& convolve, int64_t begin, int64_t end) : op(convolve), first(begin), width(end - begin) {
    for (int64_t i = 0; i < width; ++i) {
      for (int64_t j = unused; j <= kLast; ++j) taps[j][i] = op.weight.row<float>(first + i)[j - unused];
    }
  }

  float* in(const Tensor& matrix, int64_t row) const { return matrix.row<float>(row) + first; }
  HWY_INLINE Vector read(const Tensor& matrix, int64_t token, int64_t i) const {
    return load(in(matrix, token) + i, width - i);
  }
  HWY_INLINE void write(Vector values, const Tensor& matrix, int64_t token, int64_t i) const {
    store(values, in(matrix, token) + i, width - i);
  }

  /// Where row j of the window waits between passes.
  float* carried(int64_t sample, int64_t j) const {
    return in(op.carry.states, op.carry.slots.row<int32_t>()[sample]) + (j - unused - 1) * op.input.columns;
  }

  void start(int64_t sample) {
    std::memset(window, 0, sizeof(window));
    if (!op.carry.states || op.carry.earlier.row<int32_t>()[sample] == 0) return;
    for (int64_t j = unused + 1; j <= kLast; ++j) std::copy_n(carried(sample, j), width, window[j]);
  }

  /// Moves the window on to the token, for the channels from i, and returns their convolution.
  HWY_INLINE Vector advance(int64_t token, int64_t i) {
    Vector u = read(op.input, token, i);
    if (op.input_gate) u = u * read(op.input_gate, token, i);
    Vector sum = splat(0);
    for (int64_t j = unused; j <= kLast; ++j) {
      const Vector value = j < kLast ? load(window[j + 1] + i) : u;
      store(value, window[j] + i);
      sum = hn::MulAdd(load(taps[j] + i), value, sum);
    }
    return sum;
  }
};

void convolve_strip(const op::Convolve& op, int64_t first, int64_t end) {
  Strip strip(op, first, end);
  const int32_t* offsets = op.offsets.row<int32_t>();
  for (int64_t sample = 0; sample < op.samples(); ++sample) {
    strip.start(sample);
    for (int64_t token = offsets[sample]; token < offsets[sample + 1]; ++token) {
      for (int64_t i = 0; i < strip.width; i += kLanes) {
        const Vector c = strip.advance(token, i);
        strip.write(c * (op.output_gate ? strip.read(op.output_gate, token, i) : sigmoid(c).value), op.output, token,
                    i);
      }
    }
    for (int64_t j = strip.unused + 1; op.carry.states && j <= kLast; ++j)
      std::copy_n(strip.window[j], strip.width, strip.carried(sample, j));
  }
}

/// Moves the strip on to the token, leaves the gradient of c in `d_input`, and adds to those of the taps.
void convolution_gradient(const op::ConvolveBackward& op, Strip& strip, int64_t token, TapRows& d_taps) {
  for (int64_t i = 0; i < strip.width; i += kLanes) {
    const Vector c = strip.advance(token, i);
    Vector d = strip.read(op.d_output, token, i);
    if (op.forward.output_gate) strip.write(d * c, op.d_output_gate, token, i);
    d = d *
        (op.forward.output_gate ? strip.read(op.forward.output_gate, token, i) : times_sigmoid(c, c, splat(1)).slope);
    for (int64_t j = strip.unused; j <= kLast; ++j)
      store(hn::MulAdd(d, load(strip.window[j] + i), load(d_taps[j] + i)), d_taps[j] + i);
    strip.write(d, op.d_input, token, i);
  }
}

/// Turns c's gradient into those of the inputs, in place. It reads this token's and the next, up to `end`.
void input_gradients(const op::ConvolveBackward& op, const Strip& strip, int64_t token, int64_t end) {
  const op::Convolve& forward = op.forward;
  for (int64_t i = 0; i < strip.width; i += kLanes) {
    Vector d = splat(0);
    for (int64_t ahead = 0; ahead < std::min(forward.taps(), end - token); ++ahead)
      d = hn::MulAdd(load(strip.taps[kLast - ahead] + i), strip.read(op.d_input, token + ahead, i), d);
    if (forward.input_gate) strip.write(d * strip.read(forward.input, token, i), op.d_input_gate, token, i);
    strip.write(forward.input_gate ? d * strip.read(forward.input_gate, token, i) : d, op.d_input, token, i);
  }
}

void convolve_strip_backward(const op::ConvolveBackward& op, int64_t first, int64_t end) {
  Strip strip(op.forward, first, end);
  TapRows d_taps = {};
  const int32_t* offsets = op.forward.offsets.row<int32_t>();
  for (int64_t sample = 0; sample < op.forward.samples(); ++sample) {
    strip.start(sample);
    for (int64_t token = offsets[sample]; token < offsets[sample + 1] + kLast; ++token) {
      if (token < offsets[sample + 1]) convolution_gradient(op, strip, token, d_taps);
      if (token - kLast >= offsets[sample]) input_gradients(op, strip, token - kLast, offsets[sample + 1]);
    }
  }
  for (int64_t i = 0; op.d_weight && i < strip.width; ++i) {
    float* d_weight = op.d_weight.row<float>() + (first + i) * op.forward.taps();
    for (int64_t j = strip.unused; j <= kLast; ++j) d_weight[j - strip.unused] += d_taps[j][i];
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(convolve_strip);
HWY_EXPORT(convolve_strip_backward);

void run(const op::Convolve& op, const Resources& resources) {
  resources.team.for_runs(op.input.columns, HWY_NAMESPACE::kStrip,
                          [&](int64_t first, int64_t end) { HWY_DYNAMIC_DISPATCH(convolve_strip)(op, first, end); });
}

void run(const op::ConvolveBackward& op, const Resources& resources) {
  resources.team.for_runs(op.d_input.columns, HWY_NAMESPACE::kStrip, [&](int64_t first, int64_t end) {
    HWY_DYNAMIC_DISPATCH(convolve_strip_backward)(op, first, end);
  });
}

}  // namespace burnish::cpu
#endif
