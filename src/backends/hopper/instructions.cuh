// Thin wrappers for sm_90's barriers, bulk copies (TMA) and warpgroup products (wgmma).
#pragma once

#include <cuda.h>

#include "backends/gpu/tiles.h"

namespace burnish::hopper {

using namespace gpu;

/// Four groups, which multiply together.
inline constexpr int kTeamThreads = 128;
inline constexpr int kTeamRows = 64;

/// The teams of a block that compute. One more fetches.
inline constexpr int kTeams = 2;
/// The blocks of a cluster.
inline constexpr int kPair = 2;
inline constexpr int kSharedBytes = 227 * 1024;

/// The shuffle tells the compiler that all lanes agree, which keeps descriptors in uniform registers.
BURNISH_DEVICE int team_index() { return __shfl_sync(0xffffffffU, thread_index() / kTeamThreads, 0); }

/// A barrier in shared memory. A phase ends when enough threads have arrived and the bytes expected have landed.
class Barrier {
 public:
  BURNISH_DEVICE void start(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  BURNISH_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  BURNISH_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Arrives on this barrier's twin in a block of the cluster.
  BURNISH_DEVICE void arrive_in(uint32_t block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  /// Until phase number `phase` has ended. Phase -1 always has.
  BURNISH_DEVICE void wait(uint32_t phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra AGAIN; }" ::"r"(address()),
        "r"(phase % 2)
        : "memory");
  }

  BURNISH_DEVICE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// Describes a matrix of heads to the copy engine, for boxes of `rows` by `row_bytes`. Those of 128 bytes are swizzled.
/// Past the matrix's end, and past a head's, it reads zeros and writes nothing.
CUtensorMap tensor_map(const Tensor& matrix, int64_t head_size, int rows, int row_bytes = 128);

/// The same for a plain matrix, which may be absent.
inline CUtensorMap tensor_map(const Tensor& matrix, int rows) {
  return matrix ? tensor_map(matrix, matrix.columns, rows) : CUtensorMap{};
}

/// For one thread to call.
BURNISH_DEVICE void fetch_box(void* to, const CUtensorMap& map, int column, int head, int row, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(shared_address(to)),
      "l"(&map), "r"(column), "r"(head), "r"(row), "r"(landed.address())
      : "memory");
}

/// Hints, which are safe while an earlier kernel is still writing.
BURNISH_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
BURNISH_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Shows this block's new barriers to the rest of its cluster, and waits for theirs.
BURNISH_DEVICE void cluster_barrier() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

BURNISH_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
BURNISH_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Waits for the other threads of a team.
BURNISH_DEVICE void team_barrier(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(kTeamThreads) : "memory");
}

/// Between ordinary writes to shared memory and reads by the copy engine or a product.
BURNISH_DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// `Rows` rows of one head in shared memory, as panels of 64 columns with the 128-byte swizzle. In FP8, each column
/// stands for two.
template <int Rows, int Size>
struct alignas(1024) Panels {
  static constexpr int kRows = Rows;
  static constexpr int kSize = Size;
  static constexpr int kPanelBytes = Rows * 128;

  std::byte bytes[Size / 64 * kPanelBytes];

  /// For one thread to call.
  BURNISH_DEVICE void fetch(const CUtensorMap& map, int token, int head, Barrier& landed, int first_column = 0) {
    BURNISH_UNROLL
    for (int panel = 0; panel < Size / 64; ++panel)
      fetch_box(bytes + panel * kPanelBytes, map, first_column + panel * 64, head, token, landed);
  }

  /// Fetches one box to these rows of the first panel, in both blocks of a cluster, and tells the barrier in both.
  BURNISH_DEVICE void fetch_for_pair(int first_row, const CUtensorMap& map, int row, int column, Barrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
        "[%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(bytes + first_row * 128)),
        "l"(&map), "r"(column), "r"(0), "r"(row), "r"(landed.address()), "h"(uint16_t{3})
        : "memory");
  }

  /// A wgmma descriptor holds, in units of 16 bytes, the address, the distance between panels, and that between runs
  /// of 8 rows; its top bits choose the swizzle.
  BURNISH_DEVICE uint64_t descriptor(int row, int column) const {
    const uint32_t start = (shared_address(bytes) & 0x3ffff) / 16 | kPanelBytes / 16 << 16;
    const uint32_t offset = (column / 64 * kPanelBytes + row * 128 + column % 64 * 2) / 16;
    return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | (start + offset);
  }
};

#define BURNISH_TILE(t)                                                                                             \
  "+f"(t.values[0]), "+f"(t.values[1]), "+f"(t.values[2]), "+f"(t.values[3]), "+f"(t.values[4]), "+f"(t.values[5]), \
      "+f"(t.values[6]), "+f"(t.values[7])
#define BURNISH_TILES_64(t) BURNISH_TILE((t)[0]), BURNISH_TILE((t)[1]), BURNISH_TILE((t)[2]), BURNISH_TILE((t)[3])
#define BURNISH_TILES_224(t)                                                                        \
  BURNISH_TILES_64(t), BURNISH_TILES_64((t) + 4), BURNISH_TILES_64((t) + 8), BURNISH_TILE((t)[12]), \
      BURNISH_TILE((t)[13])
#define BURNISH_TILES_256(t) BURNISH_TILES_224(t), BURNISH_TILE((t)[14]), BURNISH_TILE((t)[15])

// The operands that hold the sums of so many columns.
#define BURNISH_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define BURNISH_SUMS_32 BURNISH_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BURNISH_SUMS_48 BURNISH_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define BURNISH_SUMS_64 BURNISH_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define BURNISH_SUMS_80 BURNISH_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define BURNISH_SUMS_96 BURNISH_SUMS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define BURNISH_SUMS_112 BURNISH_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define BURNISH_SUMS_128 BURNISH_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define BURNISH_SUMS_144 BURNISH_SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define BURNISH_SUMS_160 BURNISH_SUMS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define BURNISH_SUMS_176 BURNISH_SUMS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define BURNISH_SUMS_192 BURNISH_SUMS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define BURNISH_SUMS_208 BURNISH_SUMS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define BURNISH_SUMS_224 BURNISH_SUMS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define BURNISH_SUMS_240 BURNISH_SUMS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define BURNISH_SUMS_256 BURNISH_SUMS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

/// sums (+)= left rightᵀ, 16 deep, with both operands in shared memory. Each group's sums are its 16 of the 64 rows.
/// With `DepthFirst`, the rows of both run along the sum: it is leftᵀ right.
template <int Columns, bool DepthFirst = false>
BURNISH_DEVICE void multiply_shared(Tile* sums, uint64_t left, uint64_t right, bool accumulate) {
  if constexpr (Columns == 64) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %34, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" BURNISH_SUMS_64 "}, %32, %33, add, 1, 1, %35, %35; }"
        : BURNISH_TILES_64(sums)
        : "l"(left), "l"(right), "r"(int{accumulate}), "n"(int{DepthFirst}));
  } else {
    static_assert(Columns == 128);
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" BURNISH_SUMS_128 "}, %64, %65, add, 1, 1, %67, %67; }"
        : BURNISH_TILES_64(sums), BURNISH_TILES_64(sums + 4)
        : "l"(left), "l"(right), "r"(int{accumulate}), "n"(int{DepthFirst}));
  }
}

/// sums += left rightᵀ for 256 columns. With `DepthFirst`, the rows of `right` run along the sum: it is not transposed.
/// With `LeftDepthFirst`, so do those of `left`.
template <bool DepthFirst, bool LeftDepthFirst = false>
BURNISH_DEVICE void multiply_wide(Tile* sums, uint64_t left, uint64_t right) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" BURNISH_SUMS_256
               "}, %128, %129, 1, 1, 1, %131, %130;"
               : BURNISH_TILES_256(sums)
               : "l"(left), "l"(right), "n"(int{DepthFirst}), "n"(int{LeftDepthFirst}));
}

/// sums += left rightᵀ in FP8, for 256 columns and 32 deep.
BURNISH_DEVICE void multiply_wide_fp8(Tile* sums, uint64_t left, uint64_t right) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.f32.e4m3.e4m3 {" BURNISH_SUMS_256 "}, %128, %129, 1, 1, 1;"
               : BURNISH_TILES_256(sums)
               : "l"(left), "l"(right));
}

/// sums += left rightᵀ, 16 deep, for the first `Columns` of 224, with `left` in registers.
template <int Columns>
BURNISH_DEVICE void multiply_first(Tile* sums, const LeftTile& left, uint64_t right) {
  const uint32_t* a = left.pairs;
#define BURNISH_CASE(n)                                                                        \
  if constexpr (Columns == n) {                                                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" BURNISH_SUMS_##n \
                 "}, {%112, %113, %114, %115}, %116, 1, 1, 1, 0;"                              \
                 : BURNISH_TILES_224(sums)                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right));                    \
  }
  // clang-format off
  BURNISH_CASE(16) BURNISH_CASE(32) BURNISH_CASE(48) BURNISH_CASE(64) BURNISH_CASE(80) BURNISH_CASE(96)
  BURNISH_CASE(112) BURNISH_CASE(128) BURNISH_CASE(144) BURNISH_CASE(160) BURNISH_CASE(176) BURNISH_CASE(192)
  BURNISH_CASE(208) BURNISH_CASE(224)
  // clang-format on
#undef BURNISH_CASE
}

/// sums += left rightᵀ, 16 deep, for 16 columns, with `left` in registers.
BURNISH_DEVICE void multiply_narrow(Tile& sums, const LeftTile& left, uint64_t right) {
  const uint32_t* a = left.pairs;
  asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {" BURNISH_SUMS_16
               "}, {%8, %9, %10, %11}, %12, 1, 1, 1, 0;"
               : BURNISH_TILE(sums)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right));
}

/// sums += left rightᵀ, 16 deep, for up to 64 columns.
template <int Columns>
BURNISH_DEVICE void multiply_thin(Tile* sums, uint64_t left, uint64_t right) {
#define BURNISH_CASE(n, descriptors, ...)                                                                         \
  if constexpr (Columns == n) {                                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" BURNISH_SUMS_##n "}, " descriptors  \
                                                                                               ", 1, 1, 1, 0, 0;" \
                 : __VA_ARGS__                                                                                    \
                 : "l"(left), "l"(right));                                                                        \
  }
  BURNISH_CASE(16, "%8, %9", BURNISH_TILE(sums[0]))
  BURNISH_CASE(32, "%16, %17", BURNISH_TILE(sums[0]), BURNISH_TILE(sums[1]))
  BURNISH_CASE(48, "%24, %25", BURNISH_TILE(sums[0]), BURNISH_TILE(sums[1]), BURNISH_TILE(sums[2]))
  BURNISH_CASE(64, "%32, %33", BURNISH_TILES_64(sums))
#undef BURNISH_CASE
}

/// sums += left right, 16 deep, with `left` in registers.
template <int Columns>
BURNISH_DEVICE void multiply_registers(Tile* sums, const LeftTile& left, uint64_t right) {
  const uint32_t* a = left.pairs;
  if constexpr (Columns == 64) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" BURNISH_SUMS_64
                 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : BURNISH_TILES_64(sums)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right));
  } else {
    static_assert(Columns == 128);
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" BURNISH_SUMS_128
                 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
                 : BURNISH_TILES_64(sums), BURNISH_TILES_64(sums + 4)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right));
  }
}

/// Keeps the compiler from moving a use of these registers across this point, as it does not know when a product that
/// is under way reads or writes them.
template <int Count>
BURNISH_DEVICE void pin(Tile (&tiles)[1][Count]) {
  BURNISH_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : BURNISH_TILE(tiles[0][i])::"memory");
}

template <int Count>
BURNISH_DEVICE void pin(LeftTile (&tiles)[Count]) {
  BURNISH_UNROLL
  for (LeftTile& t : tiles)
    asm volatile("" : "+r"(t.pairs[0]), "+r"(t.pairs[1]), "+r"(t.pairs[2]), "+r"(t.pairs[3])::"memory");
}

BURNISH_DEVICE void begin_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
BURNISH_DEVICE void commit_product() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Unfinished` of the team's products are under way. Those that finish must write `sums`.
template <int Unfinished, typename... Sums>
BURNISH_DEVICE void finish(Sums&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Unfinished) : "memory");
  (pin(sums), ...);
}

/// Starts scores = own[64 rows from `row`] streamedᵀ. From a later `column` of `own`, it adds to them.
template <int OwnRows, int OwnSize, int StepRows, int Size>
BURNISH_DEVICE void start_scores(Tile (&scores)[1][StepRows / kTile], const Panels<OwnRows, OwnSize>& own, int row,
                                 const Panels<StepRows, Size>& streamed, int column = 0) {
  begin_product();
  BURNISH_UNROLL
  for (int k = 0; k < Size; k += kTile)
    multiply_shared<StepRows>(scores[0], own.descriptor(row, column + k), streamed.descriptor(0, k), column + k > 0);
  commit_product();
}

/// Starts sums += weights streamed.
template <int StepRows, int Size>
BURNISH_DEVICE void start_weighted(Tile (&sums)[1][Size / kTile], LeftTile (&weights)[StepRows / kTile],
                                   const Panels<StepRows, Size>& streamed) {
  constexpr int kColumns = Size < 128 ? Size : 128;
  pin(sums);
  pin(weights);
  begin_product();
  BURNISH_UNROLL
  for (int k = 0; k < StepRows; k += kTile) {
    BURNISH_UNROLL
    for (int column = 0; column < Size; column += kColumns) {
      multiply_registers<kColumns>(sums[0] + column / kTile, weights[k / kTile], streamed.descriptor(k, column));
    }
  }
  commit_product();
}

/// Writes one of the lane's two rows of a tile, to which `row` points. Neighbouring lanes swap halves first, so that
/// stores fill 32-byte sectors. `columns` is a multiple of 8, and 0 for a row that is not to be written.
BURNISH_DEVICE void store_pairs(uint32_t left, uint32_t right, BFloat16* row, int columns) {
  const bool odd = lane_index() % 2 != 0;
  const int column = lane_index() % 4 / 2 * 4 + (odd ? 8 : 0);
  const uint32_t theirs = __shfl_xor_sync(0xffffffffU, odd ? left : right, 1);
  if (column < columns) *reinterpret_cast<uint2*>(row + column) = odd ? uint2{theirs, right} : uint2{left, theirs};
}

BURNISH_DEVICE void store_tile_row(const Tile& tile, int slot, BFloat16* row, int columns) {
  const float* v = tile.values + 2 * slot;
  store_pairs(pack_bfloat16(v[0], v[1]), pack_bfloat16(v[4], v[5]), row, columns);
}

/// Output byte i is byte number `selectors` >> 4 i of the pair. If that nibble has bit 3, it is the byte's sign,
/// repeated.
BURNISH_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

/// Adds to each of the first `columns` columns, an even number.
template <int Count>
BURNISH_DEVICE void add_bias(Tile (&sums)[1][Count], const BFloat16* bias, int columns) {
  for_each_value(sums, [&](float& sum, Element e) {
    sum += half_of(e.column < columns ? __ldg(reinterpret_cast<const uint32_t*>(bias) + e.column / 2) : 0, e.v % 2);
  });
}

template <int Count>
BURNISH_DEVICE void round_to(LeftTile (&rounded)[Count], const Tile (&tiles)[1][Count]) {
  BURNISH_UNROLL
  for (int i = 0; i < Count; ++i) rounded[i] = to_left(tiles[0][i]);
}

}  // namespace burnish::hopper
