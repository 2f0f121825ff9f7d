// Plans the sweeps of low_rank_job.h, and adds up their parts.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/low_rank.h"
#include "backends/gpu/low_rank_job.h"

namespace burnish::gpu {
namespace {

/// A fused sweep keeps a part of the projection for each strip of columns, which a very long pass has no room for.
constexpr int64_t kMostFusedTokens = 32768;

struct Sweep {
  bool on_input;
  bool projects;
  bool accumulates;
};
constexpr Sweep kHidden{true, true, false};
constexpr Sweep kDHidden{false, true, false};
constexpr Sweep kDB{false, false, true};
constexpr Sweep kDHiddenAndDB{false, true, true};
constexpr Sweep kDA{true, false, true};

/// The parts of one sum. They lie far apart, so the time is that of a thread's loads one after another; where there are
/// many, several lanes share a chunk.
struct Parts {
  static constexpr int kThreads = 128;
  const float* first;
  int64_t distance;
  int count;
  int chunks;

  static BURNISH_SHARED int chunks_of(const Tensor& sum) { return static_cast<int>(sum.rows * sum.columns / kChunk); }
  static BURNISH_SHARED Parts of_projection(const Share& share) {
    const int chunks = chunks_of(share.projection);
    return {share.projection_parts, int64_t{chunks} * kChunk, share.strips, chunks};
  }
  static BURNISH_SHARED Parts of_gradient(const Share& share, int spans) {
    return {share.gradient_parts, share.part_size, spans, chunks_of(share.gradient)};
  }

  BURNISH_SHARED int group_chunks() const { return count > 32 ? kLanes / 8 : (count > 8 ? kLanes / 4 : kLanes); }
  BURNISH_SHARED int blocks() const { return ceil_div(chunks, kThreads / kLanes * group_chunks()); }

  /// Calls use(index, sum) for each of the block's chunks.
  template <typename Use>
  BURNISH_DEVICE void add_up(int block, Use use) const {
    const int index = (block * (kThreads / kLanes) + group_index()) * group_chunks() + lane_index() % group_chunks();
    const int own = lane_index() / group_chunks();
    Chunk sum{};
    BURNISH_UNROLL_BY(8)
    for (int part = index < chunks ? own : count; part < count; part += kLanes / group_chunks()) {
      const Chunk term = load_chunk(first + part * distance + index * kChunk);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += term[i];
    }
    for (int mask = group_chunks(); mask < kLanes; mask *= 2) {
      BURNISH_UNROLL
      for (float& value : sum.values) value += shuffle_xor(value, mask);
    }
    if (index < chunks && own == 0) use(index, sum);
  }
};

/// A share's first blocks add up its projection, and the others its gradient.
struct FinishKernel {
  static constexpr int kMaxThreads = Parts::kThreads;
  Job job;

  BURNISH_DEVICE void operator()() const {
    const Share& share = job.share_of_block();
    const int block = block_index() - share.first_block;
    const Parts projection = Parts::of_projection(share);
    if (block < projection.blocks()) {
      return projection.add_up(block, [&](int index, Chunk sum) {
        const int row_chunks = share.ranks / kChunk;
        BURNISH_UNROLL
        for (float& value : sum.values) value *= share.scale;
        store_chunk(sum, at<BFloat16>(share.projection, index / row_chunks, index % row_chunks * kChunk));
      });
    }
    // A gradient is not aligned if it follows that of a narrow adapter.
    Parts::of_gradient(share, job.spans).add_up(block - projection.blocks(), [&](int index, Chunk sum) {
      float* gradient = at<float>(share.gradient, 0, index * kChunk);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += gradient[i];
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) gradient[i] = sum[i];
    });
  }
};

Share share_for(Sweep sweep, const op::LinearBackward& op, const op::Adapter& adapter) {
  const op::Linear& linear = op.forward;
  Share share{
      .wide = sweep.on_input ? linear.input : op.d_output.slice_columns(adapter.first_output, adapter.outputs()),
      .scale = scale_of(adapter, linear.dropout),
      .dropout_key = adapter.dropout_key,
      .ranks = static_cast<int>(adapter.padded_rank())};
  if (sweep.projects) {
    share.matrix = (sweep.on_input ? staged_a : staged_b)(adapter, linear.low_rank);
    share.projection = ranks_of(adapter, sweep.on_input ? linear.hidden : op.d_hidden);
  }
  if (sweep.accumulates) {
    share.thin = ranks_of(adapter, sweep.on_input ? op.d_hidden : linear.hidden);
    share.gradient = sweep.on_input ? adapter.d_a : adapter.d_b;
  }
  return share;
}

int block_ranks(int64_t ranks) { return static_cast<int>(std::bit_ceil<uint64_t>(std::min(kMostBlockRanks, ranks))); }

int block_ranks(const op::LowRank& low_rank) {
  return block_ranks(std::ranges::max(low_rank.adapters, {}, &op::Adapter::padded_rank).padded_rank());
}

/// Without dropout, the adapters of one scale can be taken for one, which reads the input only once.
bool joins_adapters(Sweep sweep, const op::Linear& linear) {
  const auto adapters = linear.low_rank.adapters;
  const auto has_first_scale = [&](const op::Adapter& adapter) { return adapter.scale == adapters.front().scale; };
  return sweep.on_input && adapters.size() > 1 && linear.dropout.probability == 0 &&
         linear.low_rank.a.rows <= kMostBlockRanks && std::ranges::all_of(adapters, has_first_scale);
}

/// Its gradient is only a shape. The parts are added up by adapter.
Share joined_share(Sweep sweep, const op::LinearBackward& op) {
  const op::Linear& linear = op.forward;
  const Tensor& a = linear.low_rank.a;
  Share share{.wide = linear.input, .scale = linear.low_rank.adapters.front().scale, .ranks = static_cast<int>(a.rows)};
  if (sweep.projects) {
    share.matrix = a;
    share.projection = linear.hidden;
  } else {
    share.thin = op.d_hidden;
    share.gradient = {.rows = a.rows, .columns = a.columns};
  }
  return share;
}

/// Cuts Z along the summed axis into as many pieces as keep the device busy.
Job plan_job(Sweep sweep, const op::LinearBackward& op, int resident_blocks) {
  const op::Linear& linear = op.forward;
  Job job{.on_input = sweep.on_input,
          .dropout = sweep.on_input ? linear.dropout : op::Dropout{},
          .tokens = static_cast<int>(linear.input.rows),
          .span_tokens = kProjectionSpan,
          .strip_columns = kGradientStrip,
          .block_ranks = block_ranks(linear.low_rank)};
  if (joins_adapters(sweep, linear)) {
    job.shares[job.share_count++] = joined_share(sweep, op);
    job.block_ranks = block_ranks(linear.low_rank.a.rows);
  } else {
    for (const op::Adapter& adapter : linear.low_rank.adapters)
      job.shares[job.share_count++] = share_for(sweep, op, adapter);
  }
  const std::span shares(job.shares, job.share_count);
  const auto blocks_per_span = [&] {
    int blocks = 0;
    for (Share& share : shares) {
      share.strips = static_cast<int>(ceil_div(share.wide.columns, job.strip_columns));
      blocks += share.strips * ceil_div(share.ranks, job.block_ranks);
    }
    return blocks;
  };

  if (sweep.accumulates) {
    job.span_tokens = quickest_span(job, blocks_per_span(), resident_blocks);
  } else {
    // One block on nearly every multiprocessor is enough, and with whole rows there are no parts to add up.
    const int spans = ceil_div(job.tokens, job.span_tokens);
    const int room = 8 * kResidentBlocks * spans >= 7 * resident_blocks ? 0 : resident_blocks / spans;
    const auto is_cut = [](const Share& share) { return share.strips > 1; };
    while (blocks_per_span() > room && std::ranges::any_of(shares, is_cut)) job.strip_columns += kProjectionStep;
  }
  job.spans = ceil_div(job.tokens, job.span_tokens);
  for (Share& share : shares) {
    share.first_block = job.blocks;
    job.blocks += share.strips * job.spans * ceil_div(share.ranks, job.block_ranks);
  }
  return job;
}

void run_sweep(Sweep sweep, const Call& call, const op::LinearBackward& op) {
  Job job = plan_job(sweep, op, kResidentBlocks * call.backend.traits().multiprocessors);
  place_parts(call, job);
  (sweep.accumulates ? sweep_for_gradient : sweep_for_projection)(call, job);
  if (!sweep.accumulates && job.has_whole_rows()) return;
  if (sweep.accumulates && joins_adapters(sweep, op.forward)) {
    const Share joined = job.shares[0];
    job.share_count = 0;
    for (const op::Adapter& adapter : op.forward.low_rank.adapters) {
      job.shares[job.share_count++] = {
          .gradient = adapter.d_a,
          .gradient_parts = joined.gradient_parts + adapter.first_rank * joined.wide.columns,
          .part_size = joined.part_size};
    }
  }
  add_up_parts(call, job);
}

/// Each sum has one part, or else the parts are those of a few rounds of blocks. Only a fused projection has more.
int64_t tiled_workspace(const op::Linear& op, int multiprocessors) {
  const int ranks = block_ranks(op.low_rank);
  int64_t values = int64_t{kResidentBlocks} * multiprocessors * kGradientStrip * kMostBlockRanks;
  for (const op::Adapter& adapter : op.low_rank.adapters) {
    const int64_t strips = ranks <= kMostFusedRanks ? ceil_div(adapter.outputs(), kGradientStrip) : 1;
    const int64_t part_rows = std::max(op.input.rows, strips * std::min(op.input.rows, kMostFusedTokens));
    values += part_rows * adapter.padded_rank() + adapter.padded_rank() * std::max(op.input.columns, adapter.outputs());
  }
  return values * size_of(DType::F32);
}

void tiled_forward(const Call& call, const op::Linear& op) { run_sweep(kHidden, call, {op}); }

void sweep_d_output(const Call& call, const op::LinearBackward& op) {
  if (block_ranks(op.forward.low_rank) <= kMostFusedRanks && op.d_output.rows <= kMostFusedTokens)
    return run_sweep(kDHiddenAndDB, call, op);
  run_sweep(kDHidden, call, op);
  run_sweep(kDB, call, op);
}

void tiled_backward(const Call& call, const op::LinearBackward& op) {
  if (!op.has_d_hidden) sweep_d_output(call, op);
  if (!op.leaves_d_a) run_sweep(kDA, call, op);
}

}  // namespace

int quickest_span(const Job& job, int blocks_per_span, int resident_blocks) {
  const auto time = [&](int span) {
    return ceil_div(ceil_div(job.tokens, span) * blocks_per_span, resident_blocks) * (span + 2 * kGradientStep);
  };
  const auto span_for = [&](int rounds) {
    return round_up(ceil_div(job.tokens, std::max(1, rounds * resident_blocks / blocks_per_span)), kGradientStep);
  };
  int best = span_for(1);
  for (int rounds = 2; rounds * job.block_ranks <= kMostBlockRanks; ++rounds)
    best = std::min(best, span_for(rounds), [&](int a, int b) { return time(a) < time(b); });
  return best;
}

void place_parts(const Call& call, Job& job) {
  const std::span shares(job.shares, job.share_count);
  auto* free = reinterpret_cast<float*>(call.workspace);
  for (Share& share : shares)
    share.projection_parts = std::exchange(free, free + share.strips * share.projection.size());
  for (Share& share : shares) {
    share.part_size = share.gradient.size();
    share.gradient_parts = std::exchange(free, free + job.spans * share.part_size);
  }
}

void add_up_parts(const Call& call, Job job) {
  int blocks = 0;
  for (Share& share : std::span(job.shares, job.share_count)) {
    share.first_block = blocks;
    blocks += Parts::of_projection(share).blocks() + Parts::of_gradient(share, job.spans).blocks();
  }
  launch(call.stream(), {blocks, FinishKernel::kMaxThreads}, FinishKernel{job});
}

LowRankKernels tiled_low_rank() { return {tiled_workspace, tiled_forward, tiled_backward, tiled_masked_d_input}; }

}  // namespace burnish::gpu
