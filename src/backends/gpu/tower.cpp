// A tower's ops that treat each value alone. Its LayerNorm lies with the other norms, in norm.cpp.
#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/glu.h"

namespace burnish::gpu {
namespace {

/// output = function.value(input) or, for the backward op, output = function.backward(input, d_output).
template <typename T, typename Function, bool IsBackward>
struct ValueKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Function function;
  Tensor input;
  Tensor d_output;
  Tensor output;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk x = load_chunk(grid.in<T>(input));
    const Chunk d = IsBackward ? load_chunk(grid.in<T>(d_output)) : Chunk{};
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) x[i] = IsBackward ? function.backward(x[i], d[i]) : function.value(x[i]);
    store_chunk(x, grid.in<T>(output));
  }
};

template <bool IsBackward, typename Function>
void launch_values(const Call& call, const Function& function, const Tensor& input, const Tensor& d_output,
                   const Tensor& output) {
  const ChunkGrid grid(input);
  with_type(input.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(), ValueKernel<T, Function, IsBackward>{grid, function, input, d_output, output});
  });
}

struct GeluFunction {
  bool is_exact;
  SigmoidGate approximation = SigmoidGate::of(op::Activation::GeluTanh);

  /// The normal distribution below x. Unlike 1 + erf, erfc keeps its digits where that is small.
  BURNISH_DEVICE float below(float x) const {
    constexpr float kRootHalf = 0.7071067811865476F;
    return is_exact ? erfcf(-kRootHalf * x) / 2 : approximation.sigmoid(x);
  }
  BURNISH_DEVICE float value(float x) const { return x * below(x); }
  BURNISH_DEVICE float backward(float x, float d) const {
    constexpr float kDensityAtZero = 0.3989422804014327F;
    const float p = below(x);
    return d * (is_exact ? p + x * kDensityAtZero * fast_exp2(-kLog2E / 2 * x * x) : approximation.slope(x, p));
  }
};

/// fminf and fmaxf would not keep a NaN.
struct ClampFunction {
  const float* low;
  const float* high;

  static ClampFunction of(const op::Clamp& op) { return {op.low.row<float>(), op.high.row<float>()}; }

  BURNISH_DEVICE float value(float x) const {
    const float raised = x < *low ? *low : x;
    return raised > *high ? *high : raised;
  }
  BURNISH_DEVICE float backward(float x, float d) const { return x < *low || x > *high ? 0 : d; }
};

template <typename T>
struct StandardizeKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::Standardize op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk x = load_chunk(grid.in<T>(op.input));
    const Chunk shifts = op.shifts.data != nullptr ? load_chunk(at<float>(op.shifts, 0, grid.column())) : Chunk{};
    const Chunk factors = load_chunk(at<float>(op.factors, 0, grid.column()));
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) x[i] = fmaf(op.scale, x[i], -shifts[i]) * factors[i];
    store_chunk(x, grid.in<T>(op.output));
  }
};

}  // namespace

void run(const Call& call, const op::Gelu& op) {
  launch_values<false>(call, GeluFunction{op.is_exact}, op.input, {}, op.output);
}

void run(const Call& call, const op::GeluBackward& op) {
  launch_values<true>(call, GeluFunction{op.forward.is_exact}, op.forward.input, op.d_output, op.d_input);
}

void run(const Call& call, const op::Clamp& op) {
  launch_values<false>(call, ClampFunction::of(op), op.input, {}, op.output);
}

void run(const Call& call, const op::ClampBackward& op) {
  launch_values<true>(call, ClampFunction::of(op.forward), op.forward.input, op.gradient, op.gradient);
}

void run(const Call& call, const op::Standardize& op) {
  const ChunkGrid grid(op.input);
  with_type(op.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), StandardizeKernel<T>{grid, op}); });
}

}  // namespace burnish::gpu
