// op::FusedLinear is bound by reading its weight, and by the waits between kernels. One block stays on each
// multiprocessor, and starts to read before the last kernel has ended. It makes the whole input for itself, in shared
// memory, and then goes through a range of rows, 16 at a time. Its groups share out the columns.
//
// An adapter's b needs all of x aᵀ, and a GLU needs two rows. With either, the sums go to the workspace, and a small
// kernel finishes them, while the next product is already reading.
#include <algorithm>
#include <utility>
#include <vector>

#include "backends/gpu/fused_weights.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/glu.h"

namespace burnish::gpu {
namespace {

constexpr int kFusedGroups = 16;
constexpr int kMostFusedRankSum = 512;

/// The input is made in segments, with a chunk for each lane of a group.
constexpr int kSegment = kLanes * kChunk;

/// What the two kernels share. Their arguments are kept short, since reading those is one more wait.
struct FusedJob {
  struct Adapter {
    const float* a;
    const float* b;
    int rank;
    int first_rank;  ///< Without padding.
    int first_output;
    int outputs;
    float scale;
  };

  int tokens;
  int inputs;
  int outputs;
  int ranks;
  float* sums;    ///< [tokens, outputs]; null if the first kernel finishes them itself
  float* hidden;  ///< [tokens, ranks, kFusedGroups]: each group's share of scale * x aᵀ
  const BFloat16* bias;
  Tensor output;
  Adapter adapters[op::kMaxAdapters];  ///< Unused ones have no rank and no outputs.

  static FusedJob of(const op::FusedLinear& op, std::byte* workspace) {
    FusedJob job{.tokens = static_cast<int>(op.output.rows),
                 .inputs = static_cast<int>(op.inputs()),
                 .outputs = static_cast<int>(op.outputs()),
                 .bias = static_cast<const BFloat16*>(op.bias.data),
                 .output = op.output};
    for (Adapter* own = job.adapters; const op::Adapter& adapter : op.adapters) {
      *own = {adapter.a.row<float>(),
              adapter.b.row<float>(),
              static_cast<int>(adapter.rank()),
              job.ranks,
              static_cast<int>(adapter.first_output),
              static_cast<int>(adapter.outputs()),
              adapter.scale};
      job.ranks += own++->rank;
    }
    if (workspace != nullptr && (op.gates || job.ranks > 0)) {
      job.hidden = reinterpret_cast<float*>(workspace);
      job.sums = job.hidden + int64_t{job.tokens} * job.ranks * kFusedGroups;
    }
    return job;
  }

  BURNISH_SHARED int segments() const { return ceil_div(inputs, kSegment); }
  /// Of the input in shared memory. Two tokens' chunks then fall in different banks.
  BURNISH_SHARED int input_stride() const { return segments() * kSegment + 4 * kChunk; }
  BURNISH_DEVICE float bias_of(int row) const { return bias != nullptr ? load(bias + row) : 0; }

  BURNISH_DEVICE const Adapter& adapter_of_rank(int rank) const {
    int i = 0;
    while (rank >= adapters[i].first_rank + adapters[i].rank) ++i;
    return adapters[i];
  }
};

template <typename Weight>
struct FusedProductKernel {
  static constexpr int kThreads = kFusedGroups * kLanes;
  /// It is more than it has where the compiler is to leave registers to the kernels that wait beside it.
  static constexpr int kMaxThreads = Weight::kTakesAllRegisters ? kThreads : kThreads * 5 / 4;
  static constexpr bool kAwaitsItself = true;
  /// The groups' sums are added up when those of so many tiles and tokens have gathered.
  static constexpr int kGathered = 16;

  /// A block stays within one part of the weight.
  struct Part {
    Weight weight;
    int rows;
    int first_output;
    int first_block;
  };

  /// The input follows it. The norm's factor is left out of that, and applied to the sums.
  struct alignas(16) Memory {
    typename Weight::Tables tables;
    float sums[kFusedGroups][kGathered * kTile];
    float squares[512];  ///< Of each token's segments, of which no GPU has room for more.
    float factors[op::kMostFusedTokens];

    BURNISH_DEVICE BFloat16* input() { return reinterpret_cast<BFloat16*>(this + 1); }
  };

  /// A group's way through its block's tiles.
  struct Cursor {
    int tile = 0;
    int column = group_index() * Weight::kStep;

    /// True at the end of a tile, which all groups reach in the same step.
    BURNISH_DEVICE bool advance(int inputs) {
      column += kFusedGroups * Weight::kStep;
      if (column - group_index() * Weight::kStep < inputs) return false;
      *this = {tile + 1};
      return true;
    }
  };

  op::AddNorm norm;
  FusedJob job;
  int block_tiles;
  int part_count;
  Part parts[op::kMaxAdapters];

  static int shared_bytes(const FusedJob& job) {
    return static_cast<int>(sizeof(Memory) + sizeof(BFloat16) * job.tokens * job.input_stride());
  }

  BURNISH_DEVICE BFloat16* chunk_of(Memory& memory, int token, int column) const {
    return memory.input() + token * job.input_stride() + Weight::place(column);
  }

  BURNISH_DEVICE Chunk add_terms(int token, int column) const {
    Chunk x = load_chunk(at<BFloat16>(norm.input, token, column));
    if (norm.addend.data == nullptr) return x;
    const Chunk addend = load_chunk(at<BFloat16>(norm.addend, token, column));
    const float scale = norm.scale.data != nullptr ? *at<float>(norm.scale, 0) : 1;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) x[i] = rounded<BFloat16>((x[i] + addend[i]) * scale);
    return x;
  }

  /// Its last segment ends in zeros.
  BURNISH_DEVICE void make_input(Memory& memory) const {
    const bool has_gain = norm.norm.gain.data != nullptr;
    const int segments = job.segments();
    BURNISH_UNROLL_BY(1)
    for (int index = group_index(); index < job.tokens * segments; index += kFusedGroups) {
      const int token = index / segments;
      const int column = index % segments * kSegment + lane_index() * kChunk;
      const bool is_inside = column < job.inputs;
      BFloat16* to = chunk_of(memory, token, column);
      if (!has_gain && norm.addend.data == nullptr) {
        copy_async(to, at<BFloat16>(norm.input, token, is_inside ? column : 0), is_inside);
        continue;
      }
      Chunk gained{{1, 1, 1, 1, 1, 1, 1, 1}};
      if (has_gain && is_inside) gained = times_gain(gained, norm.norm, column);
      const Chunk x = is_inside ? add_terms(token, column) : Chunk{};
      if (norm.addend.data != nullptr && is_inside && block_index() == 0)
        store_chunk(x, at<BFloat16>(norm.sum, token, column));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) gained[i] *= x[i];
      store_chunk(gained, to);
      const float squares = lane_reduce(dot(x, x), Add{});
      if (lane_index() == 0) memory.squares[index] = squares;
    }
    commit_copies();
    wait_for_copies<0>();
    barrier();
  }

  /// The norm's, for all of a group to call.
  BURNISH_DEVICE float factor_of(const Memory& memory, int token) const {
    if (norm.norm.gain.data == nullptr) return 1;
    float squares = 0;
    BURNISH_UNROLL_BY(1)
    for (int i = lane_index(); i < job.segments(); i += kLanes) squares += memory.squares[token * job.segments() + i];
    return inverse_rms(norm.norm, lane_reduce(squares, Add{}), job.inputs);
  }

  /// `slot` counts the tiles that have gathered.
  BURNISH_DEVICE void gather(Memory& memory, float* sums, int slot) const {
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int token = lane_index() % 4 * 2 + i % 2;
      if (token < job.tokens)
        memory.sums[group_index()][(slot * job.tokens + token) * kTile + lane_index() / 4 + i / 2 * 8] = sums[i];
      sums[i] = 0;
    }
  }

  BURNISH_DEVICE void add_up(Memory& memory, const Part& part, int first_row, int tiles) const {
    barrier();
    const int token = thread_index() / kTile % job.tokens;
    const int tile = thread_index() / kTile / job.tokens;
    const int row = first_row + tile * kTile + thread_index() % kTile;
    if (tile < tiles && row < part.rows) {
      float sum = 0;
      BURNISH_UNROLL
      for (const auto& of_group : memory.sums) sum += of_group[thread_index()];
      sum *= memory.factors[token];
      const int output = part.first_output + row;
      if (job.sums != nullptr) {
        job.sums[token * job.outputs + output] = sum;
      } else {
        store(sum + job.bias_of(output), at<BFloat16>(job.output, token, output));
      }
    }
  }

  /// A block's share of x aᵀ is one rank at a time. The last block has the fewest rows, and takes the first.
  struct Projection {
    int rank;
    const float* a = nullptr;  ///< Null beyond the last rank.
    float scale = 0;
    Chunk first{};  ///< Of this thread's chunks.
  };

  BURNISH_DEVICE Projection start_projection(int rank) const {
    if (rank >= job.ranks) return {rank};
    const FusedJob::Adapter& adapter = job.adapter_of_rank(rank);
    const float* a = adapter.a + int64_t{rank - adapter.first_rank} * job.inputs;
    if (thread_index() == 0 && job.inputs > kThreads * kChunk) prefetch(a, job.inputs * int{sizeof(float)});
    const int column = thread_index() * kChunk;
    return {rank, a, adapter.scale, column < job.inputs ? load_chunk(a + column) : Chunk{}};
  }

  BURNISH_DEVICE void project(Memory& memory, const Projection& projection) const {
    BURNISH_UNROLL_BY(1)
    for (int token = 0; token < job.tokens; ++token) {
      const auto term = [&](const Chunk& a, int column) { return dot(a, load_chunk(chunk_of(memory, token, column))); };
      constexpr int kRound = kThreads * kChunk;
      int column = thread_index() * kChunk;
      float sum = column < job.inputs ? term(projection.first, column) : 0;
      BURNISH_UNROLL_BY(1)
      for (column += kRound; column < job.inputs; column += 2 * kRound) {  // Two loads are in flight.
        const bool has_two = column + kRound < job.inputs;
        const Chunk second = has_two ? load_chunk(projection.a + column + kRound) : Chunk{};
        sum += term(load_chunk(projection.a + column), column) + term(second, has_two ? column + kRound : column);
      }
      sum = lane_reduce(sum, Add{}) * projection.scale * factor_of(memory, token);
      if (lane_index() == 0) job.hidden[(token * job.ranks + projection.rank) * kFusedGroups + group_index()] = sum;
    }
  }

  /// All that comes before the weight's product. What does not depend on the last kernel is loaded while that runs.
  BURNISH_DEVICE void prepare(Memory& memory, const Weight& weight) const {
    Projection projection = start_projection(block_count() - 1 - block_index());
    if (norm.norm.gain.data != nullptr && global_thread_index() == 0)
      prefetch(norm.norm.gain.data, job.inputs * int{sizeof(float)});
    weight.fill(memory.tables);
    await_previous_kernel();
    make_input(memory);
    if (const int token = kFusedGroups - 1 - group_index(); token < job.tokens) {
      const float factor = factor_of(memory, token);
      if (lane_index() == 0) memory.factors[token] = factor;
    }
    BURNISH_UNROLL_BY(1)
    for (; projection.a != nullptr; projection = start_projection(projection.rank + block_count()))
      project(memory, projection);
  }

  BURNISH_DEVICE void operator()() const {
    auto& memory = *reinterpret_cast<Memory*>(shared_memory());
    int index = part_count - 1;
    while (block_index() < parts[index].first_block) --index;
    const Part& part = parts[index];
    const Weight weight = part.weight;
    const int first_row = (block_index() - part.first_block) * block_tiles * kTile;
    const int rows = least(part.rows - first_row, block_tiles * kTile);
    const int tiles = ceil_div(rows, kTile);

    Cursor fetched;
    const auto fetch = [&](typename Weight::Loaded& loaded) {
      const int row = fetched.tile * kTile + lane_index() / 4;
      if (fetched.tile < tiles && fetched.column < job.inputs) {
        weight.load(loaded, {{first_row + least(row, rows - 1), first_row + least(row + 8, rows - 1)}, fetched.column},
                    job.inputs);
      }
      fetched.advance(job.inputs);
    };
    typename Weight::Loaded in_flight[Weight::kStepsInFlight] = {};
    BURNISH_UNROLL
    for (auto& loaded : in_flight) fetch(loaded);
    prepare(memory, weight);

    const bool has_token = lane_index() / 4 < job.tokens;
    const BFloat16* own_input = memory.input() + lane_index() / 4 * job.input_stride() + lane_index() % 4 * kChunk;
    float sums[4] = {};
    int slot = 0;
    for (Cursor used; used.tile < tiles;) {
      BURNISH_UNROLL
      for (auto& loaded : in_flight) {
        if (used.tile == tiles) break;
        if (used.column < job.inputs) {
          weight.multiply(sums, loaded, memory.tables, [&](int n) {
            return has_token ? reinterpret_cast<const Words*>(own_input + used.column)[4 * n] : Words{};
          });
        }
        fetch(loaded);
        if (!used.advance(job.inputs)) continue;
        gather(memory, sums, slot++);
        if (used.tile < tiles && (slot + 1) * job.tokens <= kGathered) continue;
        add_up(memory, part, first_row + (used.tile - slot) * kTile, slot);
        if (used.tile < tiles) barrier();
        slot = 0;
      }
    }
  }
};

/// A block takes some of one token's outputs. Two lanes take turns at the ranks of each row of b, and in a GLU the next
/// two have the matching row of the second half. It is small enough to wait beside the products on either side.
struct FusedFinishKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kRowLanes = 2;
  static constexpr bool kAwaitsItself = true;

  FusedJob job;
  int output_lanes;
  SigmoidGate activation;

  /// A lane's share of one row of b. The first values are loaded while the product is still running.
  struct Row {
    static constexpr int kHeld = 8;
    const float* values = nullptr;
    int first_rank = 0;
    int rank = 0;
    float held[kHeld] = {};

    static BURNISH_DEVICE int own_rank(int i) { return i * kRowLanes + thread_index() % kRowLanes; }

    static BURNISH_DEVICE Row of(const FusedJob& job, int output) {
      Row row;
      BURNISH_UNROLL
      for (const FusedJob::Adapter& adapter : job.adapters) {
        if (const int own = output - adapter.first_output; own >= 0 && own < adapter.outputs)
          row = {adapter.b + int64_t{own} * adapter.rank, adapter.first_rank, adapter.rank};
      }
      BURNISH_UNROLL
      for (int i = 0; i < kHeld; ++i) row.held[i] = own_rank(i) < row.rank ? row.values[own_rank(i)] : 0;
      return row;
    }

    BURNISH_DEVICE float times(const float* hidden) const {
      float sum = 0;
      BURNISH_UNROLL
      for (int i = 0; i < kHeld; ++i) sum += own_rank(i) < rank ? held[i] * hidden[first_rank + own_rank(i)] : 0;
      BURNISH_UNROLL_BY(8)
      for (int i = own_rank(kHeld); i < rank; i += kRowLanes) sum += values[i] * hidden[first_rank + i];
      return lane_reduce(sum, Add{}, kRowLanes);
    }
  };

  /// Adds up the groups' shares, with a chunk of them for each of two lanes.
  BURNISH_DEVICE const float* gather_hidden(int token) const {
    static_assert(kFusedGroups == 2 * kChunk);
    auto* hidden = reinterpret_cast<float*>(shared_memory());
    for (int first = 0; first < 2 * job.ranks; first += kMaxThreads) {
      const int index = first + thread_index();
      const bool is_inside = index < 2 * job.ranks;
      const Chunk shares = is_inside ? load_chunk(job.hidden + (token * 2 * job.ranks + index) * kChunk) : Chunk{};
      const float sum = lane_reduce(dot(shares, {{1, 1, 1, 1, 1, 1, 1, 1}}), Add{}, 2);
      if (is_inside && index % 2 == 0) hidden[index / 2] = sum;
    }
    barrier();
    return hidden;
  }

  BURNISH_DEVICE void operator()() const {
    admit_next_kernel();
    const auto width = static_cast<int>(job.output.columns);
    const int token = block_index() % job.tokens;
    const int column = (block_index() / job.tokens * kMaxThreads + thread_index()) / output_lanes;
    const int output = least(column, width - 1) + thread_index() % output_lanes / kRowLanes * width;
    const Row row = Row::of(job, output);
    const float bias = job.bias_of(output);
    await_previous_kernel();

    const float product = job.sums[token * job.outputs + output];
    float y = row.times(gather_hidden(token)) + product + bias;
    if (output_lanes > kRowLanes) y *= activation.sigmoid(y) * shuffle_xor(y, kRowLanes);
    if (column < width && thread_index() % output_lanes == 0) store(y, at<BFloat16>(job.output, token, column));
  }
};

/// A weight's parts, one below another, each with its rows.
template <typename Weight>
using WeightParts = std::vector<std::pair<Weight, int>>;

/// Gives the blocks as few tiles each as lets all of them run at once, and returns their number.
template <typename Weight>
int share_out(FusedProductKernel<Weight>& kernel, const WeightParts<Weight>& weights, int multiprocessors) {
  const int most_blocks = std::max<int>(multiprocessors, op::kMaxAdapters);
  kernel.part_count = static_cast<int>(weights.size());
  for (kernel.block_tiles = ceil_div(kernel.job.outputs, most_blocks * kTile);; ++kernel.block_tiles) {
    int blocks = 0;
    int outputs = 0;
    for (auto* part = kernel.parts; const auto& [weight, rows] : weights) {
      *part++ = {weight, rows, outputs, blocks};
      outputs += rows;
      blocks += ceil_div(rows, kernel.block_tiles * kTile);
    }
    if (blocks <= most_blocks) return blocks;
  }
}

template <typename Weight>
void launch_fused(const Call& call, const op::FusedLinear& op, const WeightParts<Weight>& weights) {
  if constexpr (kMultipliesChunks) {  // Other platforms do not even compile the kernels.
    const FusedJob job = FusedJob::of(op, call.workspace);
    using Main = FusedProductKernel<Weight>;
    Main product{op.norm, job};
    const int blocks = share_out(product, weights, call.backend.traits().multiprocessors);
    launch(call.stream(), {blocks, Main::kThreads, Main::shared_bytes(job), true}, product);
    if (job.sums == nullptr) return;

    using Finish = FusedFinishKernel;
    const int output_lanes = op.gates ? 2 * Finish::kRowLanes : Finish::kRowLanes;
    const int64_t token_blocks = ceil_div(op.output.columns * output_lanes, Finish::kMaxThreads);
    launch(call.stream(), {job.tokens * token_blocks, Finish::kMaxThreads, job.ranks * int{sizeof(float)}, true},
           Finish{job, output_lanes, SigmoidGate::of(op.activation)});
  }
}

}  // namespace

std::string unsupported_shape(const op::FusedLinear& op, const GpuTraits& traits) {
  if (!kMultipliesChunks || !traits.has_matrix_cores) return "NVIDIA's tensor cores";
  if (op.output.dtype != DType::BF16 || op.output.rows > op::kMostFusedTokens) return "bf16 and few tokens";
  if (op.inputs() % DenseWeight::kStep != 0) return "inputs that are a multiple of 64";
  if (op.gates && op.activation == op::Activation::Sigmoid) return "another activation";
  const FusedJob job = FusedJob::of(op, nullptr);
  if (job.ranks > kMostFusedRankSum || !std::ranges::all_of(op.adapters, lies_in_chunks, &op::Adapter::a))
    return "low ranks, and adapters that are aligned";
  const int bytes = op.weight ? FusedProductKernel<DenseWeight>::shared_bytes(job)
                              : FusedProductKernel<CodedWeight>::shared_bytes(job);
  return bytes > traits.shared_bytes ? "an input that fits in shared memory" : "";
}

int64_t fused_workspace(const op::FusedLinear& op) {
  const FusedJob job = FusedJob::of(op, nullptr);
  return size_of(DType::F32) * job.tokens * (job.ranks * kFusedGroups + job.outputs);
}

void run(const Call& call, const op::FusedLinear& op) {
  if (op.weight) return launch_fused<DenseWeight>(call, op, {{DenseWeight::of(op.weight), op.weight.rows}});
  WeightParts<CodedWeight> parts;
  for (const op::Decode& part : op.codes) {
    if (part.output.rows > 0) parts.emplace_back(CodedWeight::of(part), part.output.rows);
  }
  launch_fused(call, op, parts);
}

}  // namespace burnish::gpu
