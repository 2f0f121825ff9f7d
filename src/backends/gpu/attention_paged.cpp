// Attention over a paged cache. A launch depends only on the numbers of tokens and samples, never on their lengths, so
// a recorded step serves until the batch changes its size. A small batch has too few blocks to fill the device. Then
// each sample's keys are split among several blocks, and a second kernel merges their results in a fixed order.
#include <algorithm>
#include <bit>

#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/gain.h"

namespace burnish::gpu {
namespace {

using op::kPageTokens;

constexpr int kMostSplits = 32;

/// One thread for each chunk of a token's keys, and of its values.
template <typename T>
struct AppendKernel {
  static constexpr int kMaxThreads = 256;
  op::AppendToCache op;

  BURNISH_DEVICE void operator()() const {
    const auto size = static_cast<uint32_t>(op.head_size);
    const auto chunks = static_cast<uint32_t>(op.key.columns) / kChunk;
    const auto index = static_cast<uint32_t>(global_thread_index());
    const auto token = static_cast<int>(index / chunks);
    if (token >= op.key.rows) return;
    const uint32_t column = index % chunks * kChunk;
    const int place = *at<int32_t>(op.places, 0, token);
    const auto target = [&](bool of_values) {
      const int64_t start = op::page_column(column / size, of_values, size) + int64_t{place % kPageTokens} * size;
      return reinterpret_cast<Stored<T>*>(at<T>(op.cache, place / kPageTokens, start + column % size));
    };
    const auto key = Stored<T>::at(op.key, token, static_cast<int>(column));
    const auto value = Stored<T>::at(op.value, token, static_cast<int>(column));
    *target(false) = key;
    *target(true) = value;
  }
};

/// What the attention kernels share.
struct PagedJob {
  op::PagedAttention op;
  int heads;
  int group;
  int splits;
  Tensor outputs;  ///< fp32 [tokens * heads * splits, head size], if there are several splits
  Tensor weights;  ///< fp32 [tokens * heads * splits]: log2 of each one's sum of terms

  BURNISH_DEVICE int size() const { return static_cast<int>(op.head_size); }
  BURNISH_DEVICE int earlier(int sample) const { return *at<int32_t>(op.table.earlier, 0, sample); }
  BURNISH_DEVICE const int32_t* pages_of(int sample) const {
    return at<int32_t>(op.table.pages, 0, *at<int32_t>(op.table.starts, 0, sample));
  }
  BURNISH_DEVICE int first_key(int position) const { return greatest(0, position - static_cast<int>(op.window) + 1); }
  /// In units of log 2. It is finite, so that it can start a running maximum.
  BURNISH_DEVICE float sink(int head) const {
    return op.sinks.data != nullptr ? *at<float>(op.sinks, 0, head) * kLog2E : -FLT_MAX;
  }
};

/// A block takes one head of one token, and cuts its threads into teams that share out the keys. Each lane of a team
/// holds up to kOwnChunks of the head.
template <typename T>
struct PlainPagedKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr int kOwnChunks = 2;
  PagedJob job;
  int team_lanes;

  BURNISH_DEVICE void operator()() const {
    const op::PagedAttention& op = job.op;
    const int head = block_index() % job.heads;
    const Span span = span_in_slot(op.table.offsets, block_index() / job.heads, 1);
    if (span.first >= span.length) return;
    const int row = span.sample_start + span.first;
    const int position = job.earlier(span.sample) + span.first;
    const int last = position + Lookahead::of(op.ahead, span).ahead(span.first);
    const int32_t* pages = job.pages_of(span.sample);
    const int size = job.size();
    const int teams = block_threads() / team_lanes;
    const int lane = thread_index() % team_lanes;
    const auto own_chunk = [&](const T* from, int index) {
      const int column = (index * team_lanes + lane) * kChunk;
      return column < size ? load_chunk(from + column) : Chunk{};
    };
    Chunk query[kOwnChunks];
    BURNISH_UNROLL
    for (int c = 0; c < kOwnChunks; ++c) query[c] = own_chunk(at<T>(op.query, row, head * size), c);

    Chunk output[kOwnChunks] = {};
    float largest = job.sink(head);
    float sum = op.sinks.data != nullptr && thread_index() < team_lanes ? 1 : 0;
    for (int first = job.first_key(position); first <= last; first += teams) {
      const int own = first + thread_index() / team_lanes;
      const int key = least(own, last);
      const T* keys = at<T>(op.cache, pages[key / kPageTokens],
                            op::page_column(head / job.group, false, size) + key % kPageTokens * size);
      float part = 0;
      BURNISH_UNROLL
      for (int c = 0; c < kOwnChunks; ++c) part += dot(query[c], own_chunk(keys, c));
      const float score = op.scale * kLog2E * lane_reduce(part, Add{}, team_lanes);
      if (own > last) continue;
      const float raised = fmaxf(largest, score);
      const float kept = exp2f(largest - raised);
      const float term = exp2f(score - raised);
      BURNISH_UNROLL
      for (int c = 0; c < kOwnChunks; ++c) {
        const Chunk value = own_chunk(keys + kPageTokens * size, c);
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) output[c][i] = kept * output[c][i] + term * value[i];
      }
      sum = kept * sum + term;
      largest = raised;
    }

    const float share = exp2f(largest - block_reduce(largest, Max{}, -FLT_MAX));
    const float total = block_reduce(lane == 0 ? share * sum : 0, Add{});
    const int team_values = kOwnChunks * team_lanes * kChunk;
    auto* parts = reinterpret_cast<float*>(shared_memory());  // [teams, team_values]
    BURNISH_UNROLL
    for (int i = 0; i < kOwnChunks * kChunk; ++i) {
      parts[thread_index() / team_lanes * team_values + (i / kChunk * team_lanes + lane) * kChunk + i % kChunk] =
          share * output[i / kChunk][i % kChunk];
    }
    barrier();
    for (int i = thread_index(); i < size; i += block_threads()) {
      float value = 0;
      for (int team = 0; team < teams; ++team) value += parts[team * team_values + i];
      store(value / total, at<T>(op.output, row, head * size + i));
    }
  }
};

/// A block takes one key head, one split of its pages, and a span of a sample's tokens. Its rows are those tokens'
/// query heads that share the key head, so each page is read once for all of them. With one wave, every sample has one
/// token, which has none ahead.
template <int Size, int Waves, bool LooksAhead>
struct TiledPagedKernel {
  static constexpr int kWaves = Waves;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRows = kWaves * kTile;
  static constexpr int kStepPages = kWaves > 1 && Size <= 128 ? 2 : 1;
  static constexpr int kStep = kStepPages * kPageTokens;
  static constexpr bool kAwaitsItself = true;

  struct Step {
    SharedMatrix<kStep, Size> keys;
    SharedMatrix<kStep, Size> values;
  };
  struct Shared {
    SharedMatrix<kRows, Size> queries;
    Step stages[kStreamStages];
  };

  PagedJob job;

  /// One of a lane's rows: its query, and its softmax so far, in units of log 2.
  struct Row {
    int token;  ///< Within the span.
    int head;
    float largest;
    float sum;  ///< This lane's share.
    int ahead;
  };

  /// Keys from `end` on are zeros, since the rest of a page may hold anything.
  BURNISH_DEVICE void fetch(Step& step, const int32_t* pages, int key_head, int first, int end) const {
    const int size = job.size();
    const BFloat16* sources[kStepPages];
    BURNISH_UNROLL
    for (int i = 0; i < kStepPages; ++i) {
      sources[i] = at<BFloat16>(job.op.cache, pages[least(first + i * kPageTokens, end - 1) / kPageTokens],
                                op::page_column(key_head, false, size));
    }
    step.keys.template for_own_chunks<kMaxThreads>([&](int row, int column, int /*own_row*/) {
      const bool is_valid = first + row < end && column < size;
      const BFloat16* key =
          (row < kPageTokens ? sources[0] : sources[kStepPages - 1]) + row % kPageTokens * size + column;
      copy_async(step.keys.at(row, column), key, is_valid);
      copy_async(step.values.at(row, column), key + kPageTokens * size, is_valid);
    });
  }

  /// Turns a step's scores into weights, and rescales the output to them. The first key lies `behind` the span's first
  /// token by so many positions.
  BURNISH_DEVICE void take_in(Tile (&scores)[1][kStepPages], int behind, Row (&rows)[Tile::kSlots],
                              Tile (&output)[1][Size / kTile]) const {
    float raised[Tile::kSlots];
    float kept[Tile::kSlots];
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) raised[slot] = rows[slot].largest;
    for_each_value(scores, [&](float& score, Element e) {
      const Row& row = rows[e.slot];
      const bool is_seen = sees(behind + row.token + row.ahead, e.column, static_cast<int>(job.op.window) + row.ahead);
      score = is_seen ? score * (job.op.scale * kLog2E) : -INFINITY;
      raised[e.slot] = fmaxf(raised[e.slot], score);
    });
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const float largest = row_reduce(raised[slot], Max{});
      kept[slot] = fast_exp2(rows[slot].largest - largest);
      rows[slot].largest = largest;
      rows[slot].sum *= kept[slot];
    }
    for_each_value(scores, [&](float& score, Element e) {
      score = fast_exp2(score - rows[e.slot].largest);
      rows[e.slot].sum += score;
    });
    for_each_value(output, [&](float& value, Element e) { value *= kept[e.slot]; });
  }

  BURNISH_DEVICE void finish(Tile (&output)[1][Size / kTile], const Row (&rows)[Tile::kSlots], int first_row,
                             int tokens, int split) const {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const Row& row = rows[slot];
      const float total = row_reduce(row.sum, Add{});
      if (row.token >= tokens) continue;
      const float factor = total == 0 ? 0 : 1 / total;  // A split may see no key.
      const auto write = [&](auto* to) {
        for_each_value(output, [&](float& value, Element e) {
          if (e.slot == slot && e.column < job.size()) store(value * factor, to + e.column);
        });
      };
      const int part = ((first_row + row.token) * job.heads + row.head) * job.splits + split;
      if (job.splits == 1) {
        write(at<BFloat16>(job.op.output, first_row + row.token, row.head * job.size()));
      } else {
        write(at<float>(job.outputs, part));
        if (leads_its_rows()) *at<float>(job.weights, 0, part) = row.largest + log2f(total);
      }
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int key_heads = job.heads / job.group;
    const int split = block_index() % job.splits;
    const int key_head = block_index() / job.splits % key_heads;
    const int slot = (block_count() - 1 - block_index()) / job.splits / key_heads;  // Late spans take longest.
    const int span_tokens = kRows / job.group;
    const Span span = kWaves == 1 ? Span{slot, 1, 0, slot} : span_in_slot(job.op.table.offsets, slot, span_tokens);
    if (span.first >= span.length) return;
    const int tokens = least(span_tokens, span.length - span.first);
    const int first_row = span.sample_start + span.first;
    const int position = job.earlier(span.sample) + span.first;
    const int32_t* pages = job.pages_of(span.sample);

    const Lookahead lookahead = Lookahead::of<LooksAhead>(job.op.ahead, span);
    const int end = position + tokens + lookahead.ahead(span.first + tokens - 1);
    const int begin = job.first_key(position) / kPageTokens * kPageTokens;
    const int all_steps = ceil_div(end - begin, kStep);
    const int share = ceil_div(all_steps, job.splits);
    const int steps = least(share, all_steps - split * share);
    const int first_key = begin + split * share * kStep;
    await_previous_kernel();

    shared.queries.template for_own_chunks<kMaxThreads>([&](int row, int column, int /*own_row*/) {
      const int token = row / job.group;
      const int head = key_head * job.group + row % job.group;
      copy_async(shared.queries.at(row, column),
                 at<BFloat16>(job.op.query, first_row + least(token, tokens - 1), head * job.size() + column),
                 token < tokens && column < job.size());
    });
    const int own_row = wave_index() * kTile;
    Row rows[Tile::kSlots];
    BURNISH_UNROLL
    for (int i = 0; i < Tile::kSlots; ++i) {  // The sink is a first key of the first split.
      const int row = own_row + Tile::row(i);
      const int head = key_head * job.group + row % job.group;
      const bool has_sink = split == 0 && job.op.sinks.data != nullptr;
      rows[i] = {row / job.group, head, has_sink ? job.sink(head) : -FLT_MAX,
                 has_sink && leads_its_rows() ? 1.0F : 0.0F, lookahead.ahead(span.first + row / job.group)};
    }

    const auto queries = [&](int /*i*/, int k) {
      return load_left(shared.queries.at(own_row, k * kTile), shared.queries.kStride);
    };
    Tile output[1][Size / kTile] = {};
    stream_steps(
        shared.stages, steps,
        [&](int index, Step& step) { fetch(step, pages, key_head, first_key + index * kStep, end); },
        [&](int index, Step& step, auto fetch_ahead) {
          fetch_ahead();
          if (own_row >= tokens * job.group) return;
          Tile scores[1][kStepPages] = {};
          add_scores(scores, queries, step.keys);
          take_in(scores, position - first_key - index * kStep, rows, output);
          add_weighted(output, scores, step.values);
        });
    wait_for_copies<0>();  // The queries', if the split was empty.
    finish(output, rows, first_row, tokens, split);
  }
};

/// A block for each head of each token, and a thread for each value.
struct MergeSplitsKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr bool kAwaitsItself = true;
  PagedJob job;

  BURNISH_DEVICE void operator()() const {
    admit_next_kernel();
    await_previous_kernel();
    if (thread_index() >= job.size()) return;
    const int first = block_index() * job.splits;
    float weights[kMostSplits];
    float values[kMostSplits];
    float largest = -INFINITY;
    BURNISH_UNROLL
    for (int i = 0; i < kMostSplits; ++i) {  // All the loads are in flight at once.
      weights[i] = i < job.splits ? *at<float>(job.weights, 0, first + i) : -INFINITY;
      values[i] = i < job.splits ? *at<float>(job.outputs, first + i, thread_index()) : 0;
      largest = fmaxf(largest, weights[i]);
    }
    float sum = 0;
    float total = 0;
    BURNISH_UNROLL
    for (int i = 0; i < kMostSplits; ++i) {
      const float share = fast_exp2(weights[i] - largest);
      sum += share * values[i];
      total += share;
    }
    store(sum / total, at<BFloat16>(job.op.output, block_index() / job.heads,
                                    block_index() % job.heads * job.size() + thread_index()));
  }
};

/// Splits make up to so many blocks.
int64_t wanted_blocks(int multiprocessors) { return int64_t{8} * multiprocessors; }

template <int Size>
void tiled_paged_attention(const Call& call, PagedJob job) {
  const op::PagedAttention& op = job.op;
  const int64_t blocks = op.query.rows * op.key_heads();
  job.splits = static_cast<int>(
      std::clamp<int64_t>(wanted_blocks(call.backend.traits().multiprocessors) / blocks, 1, kMostSplits));
  const int64_t parts = op.query.rows * job.heads * job.splits;
  if (job.splits > 1) {
    job.outputs = {call.workspace, DType::F32, parts, op.head_size, op.head_size};
    job.weights = {job.outputs.address(parts), DType::F32, 1, parts, parts};
  }
  const bool is_brief = op.query.rows <= op::kMostFusedTokens;
  if (op.query.rows == op.samples() && job.group <= kTile) {
    using Kernel = TiledPagedKernel<Size, 1, false>;
    launch_with_shared(call.stream(), blocks * job.splits, call.backend.traits().wave_lanes, Kernel{job}, is_brief);
  } else {
    with_lookahead(op.ahead, [&]<bool LooksAhead>() {
      using Kernel = TiledPagedKernel<Size, 4, LooksAhead>;
      const int64_t spans = slot_count(op.query.rows, op.table.offsets, Kernel::kRows / job.group);
      launch_tiled(call, spans * op.key_heads() * job.splits, Kernel{job});
    });
  }
  if (job.splits > 1)
    launch(call.stream(), {parts / job.splits, round_up(static_cast<int>(op.head_size), 64), 0, is_brief},
           MergeSplitsKernel{job});
}

}  // namespace

int64_t paged_workspace(const op::PagedAttention& op, int multiprocessors) {
  return wanted_blocks(multiprocessors) * op.group() * (op.head_size + 1) * size_of(DType::F32);
}

void run(const Call& call, const op::AppendToCache& op) {
  with_type(op.key.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.key.size() / kChunk, AppendKernel<T>{op}); });
}

void run(const Call& call, const op::PagedAttention& op) {
  const PagedJob job{op, static_cast<int>(op.query_heads()), static_cast<int>(op.group()), 1};
  if (call.uses_tiles() && has_tiled_shape(op)) {
    if (op.head_size <= 64) return tiled_paged_attention<64>(call, job);
    return op.head_size <= 128 ? tiled_paged_attention<128>(call, job) : tiled_paged_attention<256>(call, job);
  }
  with_type(op.query.dtype, [&]<typename T>(T) {
    using Kernel = PlainPagedKernel<T>;
    const auto chunks = static_cast<uint32_t>(ceil_div(op.head_size / kChunk, Kernel::kOwnChunks));
    const auto team_lanes = static_cast<int>(std::bit_ceil(chunks));
    const int threads = std::clamp(16 * team_lanes, 64, Kernel::kMaxThreads);
    launch(call.stream(),
           {slot_count(op.query.rows, op.table.offsets, 1) * job.heads, threads,
            threads * Kernel::kOwnChunks * static_cast<int>(sizeof(Chunk))},
           Kernel{job, team_lanes});
  });
}

}  // namespace burnish::gpu
