// A block takes every so many'th tile of the output. Its stages are filled by the copy engine, or by decoding MXFP4.
#include "backends/hopper/experts.h"
#include "backends/hopper/mxfp4_panels.cuh"
#include "backends/hopper/outbox.cuh"
#include "backends/hopper/ring.cuh"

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
  using Stages = Ring<Stage, kStages>;
  struct Shared {
    Outbox outboxes[kTeams * kTeamThreads / kLanes];
    Stages ring;
  };

  CUtensorMap input_map;
  CUtensorMap weight_map;
  CUtensorMap output_map;
  op::ExpertLinear op;
  int steps;
  int matrix_rows;  ///< Of one expert's weight.

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(IsCoded ? 1 + kTeamThreads : 1); }

  /// A tile that reaches into the next expert's rows or weights meets zeros there, or gives sums that are not stored.
  BURNISH_DEVICE void fetch(Shared& shared) const {
    if (!IsCoded && group_index() % 4 != 0) return;
    typename Stages::Cursor cursor(shared.ring);
    for (Tiles tile{op}; tile.advance();) {
      const auto row_of = [&](int step) { return InputsFirst ? step * kStep : tile.column; };
      const auto column_of = [&](int step) { return InputsFirst ? tile.column : step * kStep; };
      Mxfp4Squares next;
      if constexpr (IsCoded) next.load<InputsFirst>(op, tile.expert, matrix_rows, row_of(0), column_of(0));
      for (int step = 0; step < steps; ++step) {
        [[maybe_unused]] Mxfp4Squares codes;
        if constexpr (IsCoded) {
          codes = next;
          next.load<InputsFirst>(op, tile.expert, matrix_rows, row_of(step + 1), column_of(step + 1));
        }
        cursor.fill([&](Stage& stage, Barrier& full) {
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
        });
      }
    }
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    const int own_row = team_index() * kTeamRows;
    typename Stages::Cursor cursor(shared.ring);
    for (Tiles tile{op}; tile.advance();) {
      if (own_row >= tile.rows) {  // The other team gets the tensor cores to itself.
        for (int step = 0; step < steps; ++step) {
          cursor.next();
          cursor.free(1);
        }
        continue;
      }
      Tile sums[1][kColumns / kTile] = {};
      cursor.multiply(sums, steps, [&](const Stage& stage) {
        BURNISH_UNROLL
        for (int k = 0; k < kStep; k += kTile) {
          multiply_wide<InputsFirst>(sums[0], stage.input.descriptor(own_row, k),
                                     stage.weight.descriptor(InputsFirst ? k : 0, InputsFirst ? 0 : k));
        }
      });
      store(sums, tile, shared.outboxes[group_index()]);
    }
    Outbox::drain();
  }

  /// The copy engine writes all of a group's rows or none, so the one with an expert's last rows writes those itself.
  BURNISH_DEVICE void store(Tile (&sums)[1][kColumns / kTile], const Tiles& tile, Outbox& outbox) const {
    const int columns = static_cast<int>(op.output.columns) - tile.column;
    for_each_value(sums, [&](float& sum, Element /*e*/) { sum *= op.scale; });
    if (op.bias.data != nullptr) add_bias(sums, at<BFloat16>(op.bias, tile.expert, tile.column), columns);
    const int first = group_index() * kTile;
    if (first >= tile.rows) return;
    if (first + kTile <= tile.rows)
      return outbox.send<BFloat16>(sums[0], output_map, tile.row + first, tile.column, false);
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int row = first + Tile::row(slot);
      BFloat16* to = at<BFloat16>(op.output, tile.row + row, tile.column);
      BURNISH_UNROLL
      for (int j = 0; j < kColumns / kTile; ++j)
        store_tile_row(sums[0][j], slot, to + j * kTile, (row < tile.rows ? columns : 0) - j * kTile);
    }
  }
};

template <bool InputsFirst, bool IsCoded>
void launch_experts(const Call& call, const op::ExpertLinear& op) {
  using Kernel = ExpertKernel<InputsFirst, IsCoded>;
  const Kernel kernel{tensor_map(op.input, kRows),
                      IsCoded ? CUtensorMap{} : tensor_map(op.weight, InputsFirst ? kStep : kColumns),
                      tensor_map(op.output, kTile),
                      op,
                      static_cast<int>(ceil_div(op.input.columns, kStep)),
                      static_cast<int>(op.weight.rows / op.experts())};
  launch_ring<104>(call, call.backend.traits().multiprocessors, kernel);
}

}  // namespace

void expert_linear(const Call& call, const op::ExpertLinear& op) {
  if (op.exponents) return (op.inputs_first ? launch_experts<true, true> : launch_experts<false, true>)(call, op);
  (op.inputs_first ? launch_experts<true, false> : launch_experts<false, false>)(call, op);
}

}  // namespace burnish::hopper
