// Sending tokens to experts, and bringing the results back. The experts' products are in product.cpp.
#include "ops/routing.h"

#include <algorithm>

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

struct OneGroup {
  static constexpr int kCount = kLanes;

  static BURNISH_DEVICE int index() { return lane_index(); }
  static BURNISH_DEVICE float sum(float value) { return lane_reduce(value, Add{}); }
  static BURNISH_DEVICE float largest(float value) { return lane_reduce(value, Max{}); }
};

template <typename T>
using GroupRoute = TokenRoute<LogitsOfToken<T>, OneGroup>;

/// One group for each token.
template <typename T>
struct ChooseKernel {
  static constexpr int kMaxThreads = 256;
  op::Route op;

  BURNISH_DEVICE void operator()() const {
    const int64_t token = global_thread_index() / kLanes;
    if (token >= op.logits.rows) return;
    const GroupRoute<T> route{op, token, {at<T>(op.logits, token)}};
    route.choose();
    route.weigh();
  }
};

/// A counting sort in two launches, with a thread for each expert and each run of the choices. The first counts, and
/// the second places the run's choices after those of all earlier experts and of its own expert's earlier runs.
struct SortKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kMostRuns = 256;
  static constexpr int kShortestRun = 64;
  struct alignas(8) Counts {
    int earlier;
    int own;
  };
  op::Routing routing;
  Counts* counts;  ///< [runs, experts]
  int runs;
  bool places = false;

  static int runs_of(const op::Routing& routing) {
    return static_cast<int>(std::min<int64_t>(kMostRuns, ceil_div(routing.experts.size(), kShortestRun)));
  }

  BURNISH_DEVICE void operator()() const {
    const int experts = static_cast<int>(routing.offsets.columns) - 1;
    const auto index = static_cast<int>(global_thread_index());
    const int expert = index % experts;
    const int run = index / experts;
    if (run >= runs) return;
    const int choices = static_cast<int>(routing.tokens.columns);
    const int first = run * ceil_div(choices, runs);
    const int end = least(choices, first + ceil_div(choices, runs));
    const int32_t* chosen = at<int32_t>(routing.experts, 0);
    if (!places) {
      Counts found{};
      BURNISH_UNROLL_BY(8)
      for (int choice = first; choice < end; ++choice) {
        found.earlier += chosen[choice] < expert ? 1 : 0;
        found.own += chosen[choice] == expert ? 1 : 0;
      }
      counts[index] = found;
      return;
    }

    int row = 0;
    BURNISH_UNROLL_BY(8)
    for (int other = 0; other < runs; ++other) {
      const Counts theirs = counts[other * experts + expert];
      row += theirs.earlier + (other < run ? theirs.own : 0);
    }
    if (run == 0) *at<int32_t>(routing.offsets, 0, expert) = row;
    if (index == 0) *at<int32_t>(routing.offsets, 0, experts) = choices;
    for (int choice = first; choice < end; ++choice) {
      if (chosen[choice] != expert) continue;
      *at<int32_t>(routing.rows, 0, choice) = row;
      *at<int32_t>(routing.tokens, 0, row++) = choice / static_cast<int>(routing.experts.columns);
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
    const GroupRoute<T> route{op.forward, token, {at<T>(op.forward.logits, token)}};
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

int64_t route_workspace(const op::Route& op) {
  return SortKernel::runs_of(op.routing) * op.logits.columns * int64_t{sizeof(SortKernel::Counts)};
}

void run(const Call& call, const op::Route& op) {
  with_type(op.logits.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.logits.rows * kLanes, ChooseKernel<T>{op}); });
  SortKernel sort{op.routing, reinterpret_cast<SortKernel::Counts*>(call.workspace), SortKernel::runs_of(op.routing)};
  launch_over(call.stream(), sort.runs * op.logits.columns, sort);
  sort.places = true;
  launch_over(call.stream(), sort.runs * op.logits.columns, sort);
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
