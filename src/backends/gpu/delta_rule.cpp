#include "backends/gpu/delta_rule.h"

#include "backends/gpu/scan.h"

namespace burnish::gpu {
namespace {

/// One thread for each head of each token.
struct DecayGradientKernel {
  static constexpr int kMaxThreads = 256;
  op::DeltaRuleBackward op;
  Tensor d_log_decays;

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<uint32_t>(global_thread_index());
    const auto token = static_cast<int>(index / static_cast<uint32_t>(d_log_decays.columns));
    const auto head = static_cast<int>(index % static_cast<uint32_t>(d_log_decays.columns));
    if (token >= d_log_decays.rows) return;
    set_value(*at<float>(d_log_decays, token, head) * decay_of(op.forward, token, head).slope(), op.d_decay, token,
              head);
  }
};

/// One block for each head.
struct RateGradientKernel {
  static constexpr int kMaxThreads = 256;
  op::DeltaRuleBackward op;
  Tensor d_log_decays;

  BURNISH_DEVICE void add_up(float sum, const Tensor& total) const {
    sum = block_reduce(sum, Add{});
    if (thread_index() == 0 && total.data != nullptr) *at<float>(total, 0, block_index()) += sum;
  }

  BURNISH_DEVICE void operator()() const {
    float d_log_rate = 0;
    float d_bias = 0;
    for (int token = thread_index(); token < d_log_decays.rows; token += kMaxThreads) {
      const op::Decay decay = decay_of(op.forward, token, block_index());
      const float d = *at<float>(d_log_decays, token, block_index());
      d_log_rate += d * decay.log();
      d_bias += d * decay.slope();
    }
    add_up(d_log_rate, op.d_log_rates);
    add_up(d_bias, op.d_decay_bias);
  }
};

Tensor take_decay_gradients(const op::DeltaRule& op, Carver& carver) {
  return carver.take(DType::F32, op.decay.rows, op.value_heads());
}

}  // namespace

std::string unsupported_shape(const op::DeltaRule& op) {
  for (const int64_t size : {op.key_size, op.value_size()}) {
    if (size % kLanes != 0 || size > kMaxStateSize) return "key and value sizes of 32, 64, 96 or 128";
  }
  // A token's decays and strengths end a row of the projection, whose width must be whole chunks.
  return 2 * op.value_heads() % kChunk == 0 ? "" : "a number of value heads that is a multiple of 4";
}

int64_t delta_rule_workspace(const op::DeltaRule& op, bool uses_tiles) {
  Carver carver;
  if (uses_tiles && has_tiled_shape(op)) Scan::of_forward(op, carver);
  return carver.bytes();
}

int64_t delta_rule_workspace(const op::DeltaRuleBackward& op, bool uses_tiles) {
  Carver carver;
  take_decay_gradients(op.forward, carver);
  if (uses_tiles && has_tiled_shape(op.forward)) {
    Scan::of_backward(op.forward, carver);
  } else {
    reserve_plain_backward(op.forward, carver);
  }
  return carver.bytes();
}

void run(const Call& call, const op::DeltaRule& op) {
  if (!call.uses_tiles() || !has_tiled_shape(op)) return plain_delta_rule(call, op, INT32_MAX);
  Carver carver(call.workspace);
  const Scan scan = Scan::of_forward(op, carver);
  if (scan.longest_left_out > 0) plain_delta_rule(call, op, scan.longest_left_out);
  if (op.key.rows <= op.samples() * scan.longest_left_out) return;
  prepare_chunks(call, scan);
  sweep_forward(call, scan);
}

void run(const Call& call, const op::DeltaRuleBackward& op) {
  Carver carver(call.workspace);
  const Tensor d_log_decays = take_decay_gradients(op.forward, carver);
  if (call.uses_tiles() && has_tiled_shape(op.forward)) {
    const Scan scan = Scan::of_backward(op.forward, carver);
    prepare_chunks(call, scan);
    sweep_forward(call, scan);
    sweep_backward(call, scan, op);
    chunk_gradients(call, scan, op, d_log_decays);
  } else {
    plain_delta_rule_backward(call, op, carver, d_log_decays);
  }
  launch_over(call.stream(), d_log_decays.size(), DecayGradientKernel{op, d_log_decays});
  if (op.d_log_rates || op.d_decay_bias) {
    launch(call.stream(), {d_log_decays.columns, RateGradientKernel::kMaxThreads, kReduceBytes},
           RateGradientKernel{op, d_log_decays});
  }
}

}  // namespace burnish::gpu
