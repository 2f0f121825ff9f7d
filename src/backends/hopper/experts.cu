// One block stays on each multiprocessor, and takes every so many'th tile of the output. One team fills a ring of
// stages, through the copy engine or by decoding MXFP4, and the two others multiply 64 rows each.
#include "backends/gpu/tiles.h"
#include "backends/hopper/experts.h"
#include "backends/hopper/mxfp4_panels.cuh"

namespace burnish::hopper {
namespace {

constexpr int kRows = kTeams * kTeamRows;
constexpr int kColumns = 256;
constexpr int kStep = 64;
constexpr int kStages = 4;

/// A block's tiles. They run across the output first, so that the blocks share one expert's weights in the cache.
struct Tiles {
  const op::ExpertLinear& op;
  int index = block_index() - block_count();
  int expert = 0;
  int earlier = 0;  ///< Rows of tiles that earlier experts have.
  int row = 0;
  int rows = 0;  ///< From `row` to the expert's end.
  int column = 0;

  BURNISH_DEVICE bool advance() {
    const int across = ceil_div(static_cast<int>(op.output.columns), kColumns);
    index += block_count();
    column = index % across * kColumns;
    for (; expert + 1 < op.offsets.columns; ++expert) {
      const int32_t* start = at<int32_t>(op.offsets, 0, expert);
      row = start[0] + (index / across - earlier) * kRows;
      rows = __shfl_sync(0xffffffffU, start[1] - row, 0);
      if (rows > 0) return true;
      earlier += ceil_div(start[1] - start[0], kRows);
    }
    return false;
  }
};

template <bool InputsFirst, bool IsCoded>
struct ExpertKernel {
  struct Stage {
    Panels<kRows, kStep> input;
    std::conditional_t<InputsFirst, Panels<kStep, kColumns>, Panels<kColumns, kStep>> weight;
  };
  struct Shared {
    Stage stages[kStages];
    Barrier full[kStages];
    Barrier free[kStages];
  };

  CUtensorMap input_map;
  CUtensorMap weight_map;
  op::ExpertLinear op;
  int steps;
  int matrix_rows;  ///< Of one expert's weight.

  static BURNISH_DEVICE void start(Shared& shared) {
    for (int stage = 0; stage < kStages; ++stage) {
      shared.full[stage].start(IsCoded ? 1 + kTeamThreads : 1);
      shared.free[stage].start(kTeams * kTeamThreads / kLanes);
    }
    publish_shared_writes();
  }

  /// A tile that reaches into the next expert's rows or weights meets zeros there, or gives sums that are not stored.
  BURNISH_DEVICE void fetch(Shared& shared) const {
    uint32_t number = 0;
    for (Tiles tile{op}; tile.advance();) {
      const auto row_of = [&](int step) { return InputsFirst ? step * kStep : tile.column; };
      const auto column_of = [&](int step) { return InputsFirst ? tile.column : step * kStep; };
      Mxfp4Squares next;
      if constexpr (IsCoded) next.load<InputsFirst>(op, tile.expert, matrix_rows, row_of(0), column_of(0));
      for (int step = 0; step < steps; ++step, ++number) {
        Stage& stage = shared.stages[number % kStages];
        Barrier& full = shared.full[number % kStages];
        [[maybe_unused]] Mxfp4Squares codes;
        if constexpr (IsCoded) {
          codes = next;
          next.load<InputsFirst>(op, tile.expert, matrix_rows, row_of(step + 1), column_of(step + 1));
        }
        shared.free[number % kStages].wait(number / kStages - 1);
        if (thread_index() % kTeamThreads == 0) {
          full.arrive_expecting(IsCoded ? sizeof(stage.input) : sizeof(stage));
          stage.input.fetch(input_map, tile.row, 0, full, step * kStep);
          if (!IsCoded)
            stage.weight.fetch(weight_map, tile.expert * matrix_rows + row_of(step), 0, full, column_of(step));
        }
        if constexpr (IsCoded) {
          codes.store(stage.weight.bytes);
          publish_shared_writes();
          full.arrive();
        }
      }
    }
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    const int own_row = team_index() * kTeamRows;
    const auto free = [&](uint32_t number) {
      __syncwarp();
      if (lane_index() == 0) shared.free[number % kStages].arrive();
    };
    uint32_t number = 0;
    for (Tiles tile{op}; tile.advance();) {
      if (own_row >= tile.rows) {  // The other team gets the tensor cores to itself.
        for (int step = 0; step < steps; ++step, ++number) {
          shared.full[number % kStages].wait(number / kStages);
          free(number);
        }
        continue;
      }
      Tile sums[1][kColumns / kTile];
      for (int step = 0; step < steps; ++step, ++number) {
        const Stage& stage = shared.stages[number % kStages];
        shared.full[number % kStages].wait(number / kStages);
        begin_product();
        BURNISH_UNROLL
        for (int k = 0; k < kStep; k += kTile) {
          multiply_wide<InputsFirst>(sums[0], stage.input.descriptor(own_row, k),
                                     stage.weight.descriptor(InputsFirst ? k : 0, InputsFirst ? 0 : k), step + k > 0);
        }
        commit_product();
        finish<1>();
        if (step > 0) free(number - 1);
      }
      finish<0>(sums);
      free(number - 1);
      store(sums, tile);
    }
  }

  BURNISH_DEVICE void store(Tile (&sums)[1][kColumns / kTile], const Tiles& tile) const {
    const int columns = static_cast<int>(op.output.columns) - tile.column;
    const BFloat16* bias = at<BFloat16>(op.bias, tile.expert, tile.column);
    for_each_value(sums, [&](float& sum, Element e) {
      const bool has_bias = op.bias.data != nullptr && e.column < columns;
      const uint32_t pair = has_bias ? __ldg(reinterpret_cast<const uint32_t*>(bias) + e.column / 2) : 0;
      sum = fmaf(sum, op.scale, float_from_bits(e.v % 2 == 0 ? pair << 16 : pair & 0xffff0000U));
    });
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int row = group_index() * kTile + Tile::row(slot);
      BFloat16* to = at<BFloat16>(op.output, tile.row + row, tile.column);
      BURNISH_UNROLL
      for (int j = 0; j < kColumns / kTile; ++j)
        store_tile_row(sums[0][j], slot, to + j * kTile, (row < tile.rows ? columns : 0) - j * kTile);
    }
  }
};

template <typename Kernel>
__global__ void __launch_bounds__((kTeams + 1) * kTeamThreads, 1) expert_entry(const __grid_constant__ Kernel kernel) {
  auto& shared = *reinterpret_cast<typename Kernel::Shared*>(shared_memory());
  if (thread_index() == 0) kernel.start(shared);
  barrier();
  await_previous_kernel();
  if (team_index() == kTeams) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 104;");
    if (kernel.op.exponents.data != nullptr || group_index() % 4 == 0) kernel.fetch(shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 200;");
    kernel.compute(shared);
  }
}

template <bool InputsFirst, bool IsCoded>
void launch_experts(const Call& call, const op::ExpertLinear& op) {
  using Kernel = ExpertKernel<InputsFirst, IsCoded>;
  const Kernel kernel{
      tensor_map(op.input, op.input.columns, kRows),
      IsCoded ? CUtensorMap{} : tensor_map(op.weight, op.weight.columns, InputsFirst ? kStep : kColumns), op,
      static_cast<int>(ceil_div(op.input.columns, kStep)), static_cast<int>(op.weight.rows / op.experts())};
  constexpr int kBytes = sizeof(typename Kernel::Shared);
  static_assert(kBytes <= kSharedBytes);
  const LaunchShape shape{call.backend.traits().multiprocessors, (kTeams + 1) * kTeamThreads, kBytes};
  launch_entry<expert_entry<Kernel>>(call.stream(), shape, kernel);
}

}  // namespace

void expert_linear(const Call& call, const op::ExpertLinear& op) {
  if (op.exponents) return (op.inputs_first ? launch_experts<true, true> : launch_experts<false, true>)(call, op);
  (op.inputs_first ? launch_experts<true, false> : launch_experts<false, false>)(call, op);
}

}  // namespace burnish::hopper
