// Attention for a few new tokens. A block takes one head of one token, and cuts its threads into teams that share out
// the keys. Each lane of a team holds one chunk of the head.
#include <algorithm>
#include <bit>

#include "backends/gpu/attention.h"
#include "backends/gpu/gain.h"

namespace burnish::gpu {
namespace {

template <typename T>
struct CachedAttentionKernel {
  static constexpr int kMaxThreads = 1024;
  op::CachedAttention op;
  int heads;
  int group;
  int team_lanes;

  BURNISH_DEVICE void operator()() const {
    const int row = block_index() / heads;
    const int head = block_index() % heads;
    const int size = static_cast<int>(op.head_size);
    const int teams = block_threads() / team_lanes;
    const int team = thread_index() / team_lanes;
    const int column = thread_index() % team_lanes * kChunk;
    const int last = static_cast<int>(op.key.rows - op.query.rows) + row;
    const int key_column = head / group * size + column;
    const Chunk query = column < size ? load_chunk(at<T>(op.query, row, head * size + column)) : Chunk{};

    Chunk output{};
    float largest = -FLT_MAX;
    float sum = 0;
    for (int first = greatest(0, last - static_cast<int>(op.window) + 1); first <= last; first += teams) {
      const int key = first + team;
      const bool reads = key <= last && column < size;
      const Chunk value = reads ? load_chunk(at<T>(op.value, key, key_column)) : Chunk{};
      const float part = reads ? dot(query, load_chunk(at<T>(op.key, key, key_column))) : 0;
      const float score = op.scale * lane_reduce(part, Add{}, team_lanes);
      if (key > last) continue;
      const float raised = fmaxf(largest, score);
      const float kept = expf(largest - raised);
      const float term = expf(score - raised);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) output[i] = kept * output[i] + term * value[i];
      sum = kept * sum + term;
      largest = raised;
    }

    const float sink = op.sinks.data != nullptr ? *at<float>(op.sinks, 0, head) : -INFINITY;
    const float highest = fmaxf(sink, block_reduce(largest, Max{}, -FLT_MAX));
    const float share = expf(largest - highest);
    const float total = expf(sink - highest) + block_reduce(column == 0 ? share * sum : 0, Add{});
    auto* parts = reinterpret_cast<float*>(shared_memory());  // [teams, team_lanes * kChunk]
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) parts[thread_index() * kChunk + i] = share * output[i];
    barrier();
    for (int i = thread_index(); i < size; i += block_threads()) {
      float value = 0;
      for (int one = 0; one < teams; ++one) value += parts[one * team_lanes * kChunk + i];
      store(value / total, at<T>(op.output, row, head * size + i));
    }
  }
};

}  // namespace

void run(const Call& call, const op::CachedAttention& op) {
  constexpr int64_t kKeysPerTeam = 4;
  const int heads = static_cast<int>(op.query_heads());
  const auto team_lanes = static_cast<int>(std::bit_ceil(static_cast<uint32_t>(op.head_size / kChunk)));
  const int64_t wanted = round_up(ceil_div(std::min(op.window, op.key.rows), kKeysPerTeam) * team_lanes, 64);
  with_type(op.query.dtype, [&]<typename T>(T) {
    // A single token has only a block for each head, so those must be large.
    const auto threads =
        static_cast<int>(std::min<int64_t>(wanted, op.query.rows == 1 ? CachedAttentionKernel<T>::kMaxThreads : 128));
    launch(call.stream(), {op.query.rows * heads, threads, threads * static_cast<int>(sizeof(Chunk))},
           CachedAttentionKernel<T>{op, heads, static_cast<int>(op.group()), team_lanes});
  });
}

}  // namespace burnish::gpu
