// Sending tokens to experts, and bringing the results back. The experts' products are in product.cpp.
#include "ops/routing.h"

#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

template <typename T>
struct LogitsOfToken {
  const T* logits;

  BURNISH_DEVICE float operator()(int expert) const { return load(logits + expert); }
};

/// One thread for each token.
template <typename T>
struct ChooseKernel {
  static constexpr int kMaxThreads = kLanes;
  op::Route op;

  BURNISH_DEVICE void operator()() const {
    const int64_t token = global_thread_index();
    if (token >= op.logits.rows) return;
    const TokenRoute<LogitsOfToken<T>> route{op, token, {at<T>(op.logits, token)}};
    route.choose();
    route.weigh();
  }
};

/// One block for each expert, whose rows start after those of all earlier experts. Each thread has a run of the
/// choices.
struct SortKernel {
  static constexpr int kMaxThreads = 512;
  struct Counts {
    int earlier;
    int own;
  };
  op::Routing routing;

  BURNISH_DEVICE void operator()() const {
    const int expert = block_index();
    const int choices = static_cast<int>(routing.tokens.columns);
    const int length = ceil_div(choices, kMaxThreads) | 1;  // An odd one spreads the lanes over the cache's banks.
    const int first = thread_index() * length;
    const int end = least(choices, first + length);
    const int32_t* experts = at<int32_t>(routing.experts, 0);
    Counts counts{};
    BURNISH_UNROLL_BY(8)
    for (int choice = first; choice < end; ++choice) {
      counts.earlier += experts[choice] < expert ? 1 : 0;
      counts.own += experts[choice] == expert ? 1 : 0;
    }
    auto* of_threads = reinterpret_cast<Counts*>(shared_memory());
    of_threads[thread_index()] = counts;
    barrier();

    int row = 0;
    for (int other = 0; other < kMaxThreads; ++other)
      row += of_threads[other].earlier + (other < thread_index() ? of_threads[other].own : 0);
    if (thread_index() == 0) *at<int32_t>(routing.offsets, 0, expert) = row;
    if (thread_index() == 0 && expert == 0) *at<int32_t>(routing.offsets, 0, block_count()) = choices;
    for (int choice = first; counts.own > 0; ++choice) {
      if (experts[choice] != expert) continue;
      *at<int32_t>(routing.rows, 0, choice) = row;
      *at<int32_t>(routing.tokens, 0, row++) = choice / static_cast<int>(routing.experts.columns);
      --counts.own;
    }
  }
};

/// One group for each token.
template <typename T>
struct RouteBackwardKernel {
  static constexpr int kMaxThreads = 256;
  op::RouteBackward op;

  BURNISH_DEVICE void operator()() const {
    const int64_t token = global_thread_index() / kLanes;
    if (token >= op.d_logits.rows) return;
    const TokenRoute<LogitsOfToken<T>> route{op.forward, token, {at<T>(op.forward.logits, token)}};
    const float divisor = route.divisor();
    for (int expert = lane_index(); expert < op.d_logits.columns; expert += kLanes) {
      const auto gradients = route.gradients(op.d_weights, expert, divisor);
      store(gradients.logit, at<T>(op.d_logits, token, expert));
      if (op.d_expert_scales.data != nullptr) store(gradients.expert_scale, at<T>(op.d_expert_scales, token, expert));
    }
  }
};

template <typename T>
struct MixKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::MixRows op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk sum = op.addend.data != nullptr ? load_chunk(grid.in<T>(op.addend)) : Chunk{};
    BURNISH_UNROLL_BY(4)
    for (int j = 0; j < op.rows.columns; ++j) {
      const Chunk row = load_chunk(at<T>(op.source, *at<int32_t>(op.rows, grid.row(), j), grid.column()));
      const float weight = op.weights.data != nullptr ? *at<float>(op.weights, grid.row(), j) : 1;
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += weight * row[i];
    }
    store_chunk(sum, grid.in<T>(op.output));
  }
};

/// One group for each choice.
template <typename T>
struct MixBackwardKernel {
  static constexpr int kMaxThreads = 256;
  op::MixRowsBackward op;

  BURNISH_DEVICE void operator()() const {
    const op::MixRows& forward = op.forward;
    const int choice = static_cast<int>(global_thread_index() / kLanes);
    if (choice >= forward.source.rows) return;
    const T* d_output = at<T>(op.d_output, choice / static_cast<int>(forward.rows.columns));
    T* source = at<T>(forward.source, *at<int32_t>(forward.rows, 0, choice));
    const float weight = *at<float>(forward.weights, 0, choice);
    float sum = 0;
    for (int column = lane_index() * kChunk; column < op.d_output.columns; column += kLanes * kChunk) {
      Chunk d = load_chunk(d_output + column);
      sum += dot(d, load_chunk(source + column));
      BURNISH_UNROLL
      for (float& value : d.values) value *= weight;
      store_chunk(d, source + column);
    }
    sum = lane_reduce(sum, Add{});
    if (lane_index() == 0) *at<float>(op.d_weights, 0, choice) = sum;
  }
};

}  // namespace

void run(const Call& call, const op::Route& op) {
  with_type(op.logits.dtype, [&]<typename T>(T) { launch_over(call.stream(), op.logits.rows, ChooseKernel<T>{op}); });
  constexpr int kThreads = SortKernel::kMaxThreads;
  launch(call.stream(), {op.logits.columns, kThreads, kThreads * sizeof(SortKernel::Counts)}, SortKernel{op.routing});
}

void run(const Call& call, const op::RouteBackward& op) {
  with_type(op.d_logits.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.d_logits.rows * kLanes, RouteBackwardKernel<T>{op}); });
}

void run(const Call& call, const op::MixRows& op) {
  const ChunkGrid grid(op.output);
  with_type(op.output.dtype, [&]<typename T>(T) { launch(call.stream(), grid.shape(), MixKernel<T>{grid, op}); });
}

void run(const Call& call, const op::MixRowsBackward& op) {
  with_type(op.d_output.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.d_weights.size() * kLanes, MixBackwardKernel<T>{op}); });
}

}  // namespace burnish::gpu
