#include "backends/gpu/glu_adapters.h"

namespace burnish::gpu {
namespace {

Share share_of(const op::Adapter& adapter, const Tensor& wide, Share share) {
  share.wide = wide;
  share.scale = adapter.scale;
  share.ranks = static_cast<int>(adapter.padded_rank());
  return share;
}

/// Every block works on all the shares.
Job joint_job(std::initializer_list<Share> shares, int waves) {
  const Tensor& wide = shares.begin()->wide;
  Job job{.tokens = static_cast<int>(wide.rows), .block_ranks = std::ranges::max(shares, {}, &Share::ranks).ranks};
  job.strip_columns = waves * kWaveStripValues / job.block_ranks;
  for (Share share : shares) {
    share.strips = static_cast<int>(ceil_div(wide.columns, job.strip_columns));
    share.first_block = job.share_count == 0 ? 0 : INT32_MAX;
    job.shares[job.share_count++] = share;
  }
  return job;
}

template <typename Work>
void run_job(const Call& call, const Work& work) {
  Job job = job_of(work.op);
  const int strips = job.shares[0].strips;
  job.span_tokens = quickest_span(job, strips, kResidentBlocks * call.backend.traits().multiprocessors);
  job.spans = ceil_div(job.tokens, job.span_tokens);
  place_parts(call, job);
  if (job.block_ranks == kTile) {
    launch_tiled(call, strips * job.spans, AdaptedGluKernel<Work, kTile>{work, job});
  } else {
    launch_tiled(call, strips * job.spans, AdaptedGluKernel<Work, kMostFusedRanks>{work, job});
  }
  add_up_parts(call, job);
}

int64_t workspace_of(const Job& job, int multiprocessors) {
  const int64_t blocks = kMostBlockRanks / job.block_ranks * kResidentBlocks * multiprocessors;
  const int64_t spans = std::clamp<int64_t>(blocks / job.shares[0].strips, 1, ceil_div(job.tokens, kGradientStep));
  return parts_bytes(job, spans);
}

}  // namespace

Job job_of(const op::Glu& op, int waves) {
  const auto& [adapter, hidden, d_hidden] = op.down;
  return joint_job({share_of(adapter, op.output, {.matrix = adapter.a, .projection = hidden})}, waves);
}

Job job_of(const op::GluBackward& op, int waves) {
  const auto on_result = [](const op::GluAdapter& side, const Tensor& result) {
    const auto& [adapter, hidden, d_hidden] = side;
    return share_of(adapter, result,
                    {.matrix = adapter.b, .thin = hidden, .projection = d_hidden, .gradient = adapter.d_b});
  };
  const auto& [down, hidden, d_hidden] = op.down;
  return joint_job({on_result(op.gate, op.d_gate), on_result(op.up, op.d_up),
                    share_of(down, op.d_output, {.thin = d_hidden, .gradient = down.d_a})},
                   waves);
}

bool takes_adapters(const op::GluBackward& op) {
  const auto is_thin = [](const op::GluAdapter& side) { return side.adapter.padded_rank() <= kMostFusedRanks; };
  return op.d_gate.dtype == DType::BF16 && is_thin(op.gate) && is_thin(op.up) && is_thin(op.down);
}

int64_t glu_workspace(const op::Glu& op, int multiprocessors) {
  return op.down.hidden ? workspace_of(job_of(op), multiprocessors) : 0;
}

int64_t glu_workspace(const op::GluBackward& op, int multiprocessors) {
  return op.down.d_hidden ? workspace_of(job_of(op), multiprocessors) : 0;
}

void run_with_adapters(const Call& call, const op::Glu& op) {
  run_job(call, GluForward<BFloat16>{SigmoidGate::of(op.activation), op});
}

void run_with_adapters(const Call& call, const op::GluBackward& op) {
  run_job(call, GluBackward<BFloat16>{SigmoidGate::of(op.forward.activation), op});
}

}  // namespace burnish::gpu
