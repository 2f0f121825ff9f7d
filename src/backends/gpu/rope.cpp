// A few neighbouring lanes share a head. Each holds a chunk of its first half and the matching chunk of its second.
#include <bit>

#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

constexpr int kRopeThreads = 128;

struct Halves {
  Chunk first;
  Chunk second;
};

/// Which part of which head a thread has. Idle threads take part in the sums, with zeros.
struct HeadPart {
  int token;
  int head;
  int column;  ///< Within the head's first half.
  int start;   ///< The same, within the row.
  int half;
  bool is_idle;

  template <typename T>
  BURNISH_DEVICE Halves load(const Tensor& matrix) const {
    if (is_idle) return {};
    const T* from = at<T>(matrix, token, start);
    return {load_chunk(from), load_chunk(from + half)};
  }

  template <typename T>
  BURNISH_DEVICE void store(const Halves& x, const Tensor& matrix) const {
    if (is_idle) return;
    T* to = at<T>(matrix, token, start);
    store_chunk(x.first, to);
    store_chunk(x.second, to + half);
  }

  BURNISH_DEVICE Halves with_gain(const Halves& x, const op::RmsNorm& norm, float factor = 1) const {
    return {times_gain(x.first, norm, column, factor), times_gain(x.second, norm, column + half, factor)};
  }

  BURNISH_DEVICE Halves rotate(const Halves& x, const op::Rope& op, float direction) const {
    const float* angles = at<float>(op.rotations, *at<int32_t>(op.positions, 0, token), column);
    const Chunk cos = load_chunk(angles);
    const Chunk sin = load_chunk(angles + half);
    Halves y;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      y.first[i] = x.first[i] * cos[i] - x.second[i] * sin[i] * direction;
      y.second[i] = x.second[i] * cos[i] + x.first[i] * sin[i] * direction;
    }
    return y;
  }

  BURNISH_DEVICE op::RmsNorm norm(const op::Rope& op) const {
    return head < op.query_heads ? op.query_norm : op.key_norm;
  }
};

struct HeadGrid {
  int size;
  int half;  ///< Of the part that turns.
  int heads;
  int head_lanes;
  int token_blocks;

  static HeadGrid of(const op::Rope& op) {
    const int half = static_cast<int>(op.rotations.columns / 2);
    const int heads = static_cast<int>(op.input.columns / op.head_size());
    const int lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(half / kChunk)));
    return {static_cast<int>(op.head_size()), half, heads, lanes, ceil_div(heads * lanes, kRopeThreads)};
  }

  LaunchShape shape(int64_t tokens) const {
    return {tokens * token_blocks, round_up(ceil_div(heads * head_lanes, token_blocks), kLanes)};
  }

  BURNISH_DEVICE HeadPart part() const {
    const int index = block_index() % token_blocks * block_threads() + thread_index();
    const int column = index % head_lanes * kChunk;
    const int head = index / head_lanes;
    const bool is_idle = head >= heads || column >= half;
    return {block_index() / token_blocks, head, is_idle ? 0 : column, head * size + column, half, is_idle};
  }

  BURNISH_DEVICE float head_dot(const Halves& a, const Halves& b) const {
    return lane_reduce(dot(a.first, b.first) + dot(a.second, b.second), Add{}, head_lanes);
  }
};

template <typename T>
struct RopeKernel {
  static constexpr int kMaxThreads = kRopeThreads;
  HeadGrid grid;
  op::Rope op;

  BURNISH_DEVICE void operator()() const {
    const HeadPart part = grid.part();
    Halves x = part.load<T>(op.input);
    if (const op::RmsNorm norm = part.norm(op); norm.gain.data != nullptr) {
      x = part.with_gain(x, norm, inverse_rms(norm, grid.head_dot(x, x), 2 * grid.half));
    }
    part.store<T>(part.rotate(x, op, 1), op.output);
  }
};

template <typename T>
struct RopeBackwardKernel {
  static constexpr int kMaxThreads = kRopeThreads;
  HeadGrid grid;
  op::RopeBackward op;

  BURNISH_DEVICE void operator()() const {
    const HeadPart part = grid.part();
    const op::RmsNorm norm = part.norm(op.forward);
    const Halves x = norm.gain.data != nullptr ? part.load<T>(op.forward.input) : Halves{};
    Halves d = part.rotate(part.load<T>(op.gradient), op.forward, -1);
    if (norm.gain.data != nullptr) {
      d = part.with_gain(d, norm);
      const float r = inverse_rms(norm, grid.head_dot(x, x), 2 * grid.half);
      const float along_x = r * r * grid.head_dot(d, x) / static_cast<float>(2 * grid.half);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        d.first[i] = r * (d.first[i] - x.first[i] * along_x);
        d.second[i] = r * (d.second[i] - x.second[i] * along_x);
      }
    }
    part.store<T>(d, op.gradient);
  }
};

}  // namespace

void run(const Call& call, const op::Rope& op) {
  const HeadGrid grid = HeadGrid::of(op);
  with_type(op.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(op.input.rows), RopeKernel<T>{grid, op}); });
}

void run(const Call& call, const op::RopeBackward& op) {
  const HeadGrid grid = HeadGrid::of(op.forward);
  with_type(op.gradient.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(op.gradient.rows), RopeBackwardKernel<T>{grid, op});
  });
}

}  // namespace burnish::gpu
