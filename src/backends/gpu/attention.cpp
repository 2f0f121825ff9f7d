#include "backends/gpu/attention.h"

#include "backends/gpu/gain.h"

namespace burnish::gpu {
namespace {

/// Eight lanes for each head of each token.
template <typename T>
struct OutputDotsKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr int kHeadLanes = 8;
  Tensor output;
  Tensor d_output;
  int head_size;
  Tensor dots;

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<uint32_t>(global_thread_index() / kHeadLanes);
    const auto heads = static_cast<uint32_t>(dots.rows);
    const int64_t token = index / heads;
    const int64_t head = index % heads;
    float sum = 0;
    BURNISH_UNROLL_BY(2)
    for (int column = lane_index() % kHeadLanes * kChunk; column < head_size && token < output.rows;
         column += kHeadLanes * kChunk) {
      sum += dot(load_chunk(at<T>(output, token, head * head_size + column)),
                 load_chunk(at<T>(d_output, token, head * head_size + column)));
    }
    sum = lane_reduce(sum, Add{}, kHeadLanes);
    if (token < output.rows && lane_index() % kHeadLanes == 0) *at<float>(dots, head, token) = sum;
  }
};

/// One block for each head.
struct SinkGradientKernel {
  static constexpr int kMaxThreads = 256;
  op::AttentionBackward op;
  Tensor dots;

  BURNISH_DEVICE void operator()() const {
    const int head = block_index();
    const float sink = sink_of(op.forward, head);
    float sum = 0;
    for (int token = thread_index(); token < dots.columns; token += kMaxThreads)
      sum += expf(sink - *at<float>(op.forward.log_sum_exp, head, token)) * *at<float>(dots, head, token);
    sum = block_reduce(sum, Add{});
    if (thread_index() == 0) *at<float>(op.d_sinks, 0, head) -= sum;
  }
};

}  // namespace

Tensor output_dots(const Call& call, const op::AttentionBackward& op) {
  const op::Attention& forward = op.forward;
  const Tensor dots{call.workspace, DType::F32, forward.query_heads(), forward.query.rows, forward.query.rows};
  with_type(forward.output.dtype, [&]<typename T>(T) {
    launch_over(call.stream(), dots.size() * OutputDotsKernel<T>::kHeadLanes,
                OutputDotsKernel<T>{forward.output, op.d_output, static_cast<int>(forward.head_size), dots});
  });
  if (op.d_sinks)
    launch(call.stream(), {dots.rows, SinkGradientKernel::kMaxThreads, kReduceBytes}, SinkGradientKernel{op, dots});
  return dots;
}

void run(const Call& call, const op::Attention& op) {
  if (!call.uses_tiles() || !has_tiled_shape(op)) return plain_attention(call, op);
  (is_wide(op) ? wide_attention : tiled_attention)(call, op);
}

void run(const Call& call, const op::AttentionBackward& op) {
  const Tensor dots = output_dots(call, op);
  const auto tiled = is_wide(op.forward) ? wide_attention_backward : tiled_attention_backward;
  (call.uses_tiles() && has_tiled_shape(op.forward) ? tiled : plain_attention_backward)(call, op, dots);
  if (op.rope.input) run(call, op::RopeBackward{op.rope, op.d_query});
}

}  // namespace burnish::gpu
