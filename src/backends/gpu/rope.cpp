// A few neighbouring lanes share a head. Each holds a chunk of its first half and the matching chunk of its second.
// The angles and gains of those chunks take four times their bytes, so a thread uses them for a run of heads.
// If a norm covers values that do not turn, further lanes hold the two halves of those, and turn them by no angle.
#include <bit>

#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

constexpr int kRopeThreads = 128;

struct Halves {
  Chunk first;
  Chunk second;

  BURNISH_DEVICE Halves times(const Halves& gains, float factor = 1) const {
    Halves y;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      y.first[i] = first[i] * factor * gains.first[i];
      y.second[i] = second[i] * factor * gains.second[i];
    }
    return y;
  }

  /// `angles` has the cosines and the sines.
  BURNISH_DEVICE Halves rotated(const Halves& angles, float direction) const {
    const auto& [cos, sin] = angles;
    Halves y;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      y.first[i] = first[i] * cos[i] - second[i] * sin[i] * direction;
      y.second[i] = second[i] * cos[i] + first[i] * sin[i] * direction;
    }
    return y;
  }
};

template <typename T>
struct StoredHalves {
  Stored<T> first;
  Stored<T> second;

  BURNISH_DEVICE Halves values() const { return {first.values(), second.values()}; }
};

/// Which part of which heads a thread has. Beyond those, it takes part in the sums with zeros.
struct HeadPart {
  int token;
  bool is_query;
  int heads;
  int column;  ///< Of its first chunk, within a head.
  int start;   ///< The same, within the row, for the first head.
  int size;
  int half;  ///< From its first chunk to its second.

  template <typename T>
  BURNISH_DEVICE StoredHalves<T> load(const Tensor& matrix, int head) const {
    if (head >= heads) return {};
    return {Stored<T>::at(matrix, token, start + head * size),
            Stored<T>::at(matrix, token, start + head * size + half)};
  }

  template <typename T>
  BURNISH_DEVICE void store(const Halves& x, const Tensor& matrix, int head) const {
    if (head >= heads) return;
    T* to = at<T>(matrix, token, start + head * size);
    store_chunk(x.first, to);
    store_chunk(x.second, to + half);
  }

  BURNISH_DEVICE Halves angles(const op::Rope& op) const {
    if (column >= op.rotations.columns) return {{{1, 1, 1, 1, 1, 1, 1, 1}}, {}};
    const float* from = at<float>(op.rotations, *at<int32_t>(op.positions, 0, token), column);
    return {load_chunk(from), load_chunk(from + half)};
  }

  BURNISH_DEVICE op::RmsNorm norm(const op::Rope& op) const { return is_query ? op.query_norm : op.key_norm; }

  BURNISH_DEVICE Halves gains(const op::RmsNorm& norm) const {
    if (norm.gain.data == nullptr) return {};
    const Chunk ones{{1, 1, 1, 1, 1, 1, 1, 1}};
    return {times_gain(ones, norm, column), times_gain(ones, norm, column + half)};
  }
};

/// A run has up to `RunHeads` heads, all of queries or all of keys.
template <int RunHeads>
struct HeadGrid {
  int size;
  int half;   ///< Of the part that turns.
  int pairs;  ///< That the lanes of a head hold.
  int query_heads;
  int heads;
  int head_lanes;
  int token_lanes;
  int tokens;

  static HeadGrid of(const op::Rope& op) {
    const int half = static_cast<int>(op.rotations.columns / 2);
    const int queries = static_cast<int>(op.query_heads);
    const int heads = static_cast<int>(op.input.columns / op.head_size());
    const int pairs = op.query_norm.gain ? static_cast<int>(op.head_size() / 2) : half;
    const int lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(pairs / kChunk)));
    const int runs = ceil_div(queries, RunHeads) + ceil_div(heads - queries, RunHeads);
    return {static_cast<int>(op.head_size()), half, pairs, queries, heads, lanes, runs * lanes,
            static_cast<int>(op.input.rows)};
  }

  int64_t threads() const { return int64_t{tokens} * token_lanes; }

  BURNISH_DEVICE HeadPart part() const {
    const auto thread = static_cast<uint32_t>(global_thread_index());
    const auto token = static_cast<int>(thread / token_lanes);
    const auto index = static_cast<int>(thread % token_lanes);
    const int pair = index % head_lanes * kChunk;
    const int column = pair < half ? pair : half + pair;
    const int first = index / head_lanes * RunHeads;
    const bool is_query = first < query_heads;
    const int head = is_query ? first : first - round_up(query_heads, RunHeads) + query_heads;
    if (token >= tokens || pair >= pairs) return {.is_query = is_query, .size = size, .half = half};
    return {token,
            is_query,
            (is_query ? query_heads : heads) - head,
            column,
            head * size + column,
            size,
            pair < half ? half : pairs - half};
  }

  BURNISH_DEVICE float head_dot(const Halves& a, const Halves& b) const {
    return lane_reduce(dot(a.first, b.first) + dot(a.second, b.second), Add{}, head_lanes);
  }
};

template <typename T>
struct RopeKernel {
  static constexpr int kMaxThreads = kRopeThreads;
  static constexpr int kHeads = 8 / sizeof(T);
  HeadGrid<kHeads> grid;
  op::Rope op;

  BURNISH_DEVICE void operator()() const {
    const HeadPart part = grid.part();
    StoredHalves<T> inputs[kHeads];
    BURNISH_UNROLL
    for (int head = 0; head < kHeads; ++head) inputs[head] = part.load<T>(op.input, head);
    const op::RmsNorm norm = part.norm(op);
    const Halves angles = part.angles(op);
    const Halves gains = part.gains(norm);
    BURNISH_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      Halves x = inputs[head].values();
      if (norm.gain.data != nullptr) x = x.times(gains, inverse_rms(norm, grid.head_dot(x, x), grid.size));
      part.store<T>(x.rotated(angles, 1), op.output, head);
    }
  }
};

/// For a Rope with a cache. Generation often has few tokens, so a thread takes only one head, and starts all its loads
/// before it uses any.
template <typename T>
struct AppendingRopeKernel {
  static constexpr int kMaxThreads = kRopeThreads;
  HeadGrid<1> grid;
  op::Rope op;

  BURNISH_DEVICE void operator()() const {
    const HeadPart part = grid.part();
    HeadPart in_values = part;
    in_values.heads = part.is_query ? 0 : part.heads;
    in_values.start -= grid.query_heads * grid.size;
    const int place = *at<int32_t>(op.places, 0, part.token);
    const StoredHalves<T> value = in_values.load<T>(op.value, 0);
    Halves x = part.load<T>(op.input, 0).values();
    const op::RmsNorm norm = part.norm(op);
    const Halves gains = part.gains(norm);
    const Halves angles = part.angles(op);
    if (norm.gain.data != nullptr) x = x.times(gains, inverse_rms(norm, grid.head_dot(x, x), grid.size));
    x = x.rotated(angles, 1);
    part.store<T>(x, op.output, 0);

    HeadPart in_cache = in_values;
    in_cache.token = place / op::kPageTokens;
    in_cache.start = static_cast<int>(op::page_column(in_values.start / grid.size, false, grid.size)) +
                     place % op::kPageTokens * grid.size + part.column;
    in_cache.store<T>(x, op.cache, 0);
    in_cache.start += op::kPageTokens * grid.size;
    in_cache.store<T>(value.values(), op.cache, 0);
  }
};

template <typename T>
struct RopeBackwardKernel {
  static constexpr int kMaxThreads = kRopeThreads;
  static constexpr int kHeads = 8 / sizeof(T);
  static constexpr int kAhead = kHeads / 2;  // It has twice the inputs to hold.
  HeadGrid<kHeads> grid;
  op::RopeBackward op;

  BURNISH_DEVICE void operator()() const {
    const HeadPart part = grid.part();
    const op::RmsNorm norm = part.norm(op.forward);
    StoredHalves<T> inputs[kHeads];
    StoredHalves<T> gradients[kHeads];
    const auto load_head = [&](int head) {
      inputs[head] = norm.gain.data != nullptr ? part.load<T>(op.forward.input, head) : StoredHalves<T>{};
      gradients[head] = part.load<T>(op.gradient, head);
    };
    BURNISH_UNROLL
    for (int head = 0; head < kAhead; ++head) load_head(head);
    const Halves angles = part.angles(op.forward);
    const Halves gains = part.gains(norm);
    BURNISH_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      Halves d = gradients[head].values().rotated(angles, -1);
      const Halves x = inputs[head].values();
      if (head + kAhead < kHeads) load_head(head + kAhead);
      if (norm.gain.data != nullptr) {
        d = d.times(gains);
        const float r = inverse_rms(norm, grid.head_dot(x, x), grid.size);
        const float along_x = r * r * grid.head_dot(d, x) / static_cast<float>(grid.size);
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) {
          d.first[i] = r * (d.first[i] - x.first[i] * along_x);
          d.second[i] = r * (d.second[i] - x.second[i] * along_x);
        }
      }
      part.store<T>(d, op.gradient, head);
    }
  }
};

template <template <typename> typename Kernel, typename Typed>
void launch_rope(const Call& call, const op::Rope& forward, DType dtype, const Typed& op) {
  with_type(dtype, [&]<typename T>(T) {
    const auto grid = HeadGrid<Kernel<T>::kHeads>::of(forward);
    launch_over(call.stream(), grid.threads(), Kernel<T>{grid, op});
  });
}

}  // namespace

void run(const Call& call, const op::Rope& op) {
  if (!op.cache) return launch_rope<RopeKernel>(call, op, op.input.dtype, op);
  const auto grid = HeadGrid<1>::of(op);
  const LaunchShape shape{ceil_div(grid.threads(), kRopeThreads), kRopeThreads, 0,
                          op.input.rows <= op::kMostFusedTokens};
  with_type(op.input.dtype, [&]<typename T>(T) { launch(call.stream(), shape, AppendingRopeKernel<T>{grid, op}); });
}

void run(const Call& call, const op::RopeBackward& op) {
  launch_rope<RopeBackwardKernel>(call, op.forward, op.gradient.dtype, op);
}

}  // namespace burnish::gpu
