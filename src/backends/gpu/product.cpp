// Matrix products for a device whose library is missing or wrong.
#include <bit>

#include "backends/gpu/tiles.h"

namespace burnish::gpu {
namespace {

template <typename Out>
BURNISH_DEVICE void finish_product(const Product& product, int row, int column, float sum) {
  if (row >= product.output.rows || column >= product.output.columns) return;
  Out* to = at<Out>(product.output, row, column);
  sum *= product.scale;
  if (product.bias.data != nullptr) sum += load(at<Out>(product.bias, 0, column));
  store(product.accumulate ? sum + load(to) : sum, to);
}

/// A block takes a square of the output, and each thread every sixteenth row and column of that.
template <typename In, typename Out>
struct PlainProductKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr int kSide = 64;
  static constexpr int kStep = 16;
  static constexpr int kOwn = kSide / 16;
  using Slab = float[kStep][kSide + 1];
  Product product;
  int depth;

  /// slab[k][i] = matrix[first + i, first_k + k], or the transpose's.
  static BURNISH_DEVICE void fetch(Slab& slab, const Tensor& matrix, bool transposed, int first, int first_k) {
    for (int index = thread_index(); index < kStep * kSide; index += kMaxThreads) {
      const int k = transposed ? index / kSide : index % kStep;
      const int i = transposed ? index % kSide : index / kStep;
      const int row = transposed ? first_k + k : first + i;
      const int column = transposed ? first + i : first_k + k;
      slab[k][i] = row < matrix.rows && column < matrix.columns ? load(at<In>(matrix, row, column)) : 0;
    }
  }

  BURNISH_DEVICE void operator()() const {
    auto* slabs = reinterpret_cast<Slab*>(shared_memory());
    const int across = ceil_div(static_cast<int>(product.output.columns), kSide);
    const int first_row = block_index() / across * kSide;
    const int first_column = block_index() % across * kSide;
    const auto row_of = [](int v) { return thread_index() / 16 + v / kOwn * 16; };
    const auto column_of = [](int v) { return thread_index() % 16 + v % kOwn * 16; };
    float sums[kOwn * kOwn] = {};
    for (int first_k = 0; first_k < depth; first_k += kStep) {
      fetch(slabs[0], product.left, product.transpose_left, first_row, first_k);
      fetch(slabs[1], product.right, !product.transpose_right, first_column, first_k);
      barrier();
      for (int k = 0; k < kStep; ++k) {
        BURNISH_UNROLL
        for (int v = 0; v < kOwn * kOwn; ++v) sums[v] += slabs[0][k][row_of(v)] * slabs[1][k][column_of(v)];
      }
      barrier();
    }
    BURNISH_UNROLL
    for (int v = 0; v < kOwn * kOwn; ++v)
      finish_product<Out>(product, first_row + row_of(v), first_column + column_of(v), sums[v]);
  }
};

template <typename In, typename Out>
void plain_product(const Call& call, const Product& product) {
  using Kernel = PlainProductKernel<In, Out>;
  const int64_t blocks = ceil_div(product.output.rows, Kernel::kSide) * ceil_div(product.output.columns, Kernel::kSide);
  launch(call.stream(), {blocks, Kernel::kMaxThreads, 2 * sizeof(typename Kernel::Slab)},
         Kernel{product, static_cast<int>(product.depth())});
}

/// All bf16, with the left factor as it stands. Each wave takes two rows of tiles.
template <bool TransposeRight>
struct TiledProductKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRowTiles = 2;
  static constexpr int kRows = kWaves * kRowTiles * kTile;
  static constexpr int kColumns = 64;
  static constexpr int kStep = 64;

  struct Step {
    SharedMatrix<kRows, kStep> left;
    std::conditional_t<TransposeRight, SharedMatrix<kColumns, kStep>, SharedMatrix<kStep, kColumns>> right;
  };
  struct Shared {
    Step stages[kStreamStages];
  };

  Product product;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int down = ceil_div(static_cast<int>(product.output.rows), kRows);
    const int row = block_index() % down * kRows;
    const int column = block_index() / down * kColumns;
    const int rows = static_cast<int>(product.output.rows) - row;
    const int columns = static_cast<int>(product.output.columns) - column;
    const int depth = static_cast<int>(product.left.columns);
    const auto fetch = [&](int index, Step& step) {
      const int k = index * kStep;
      step.left.template fetch<kMaxThreads>(product.left, row, k, rows, depth - k);
      if (TransposeRight) step.right.template fetch<kMaxThreads>(product.right, column, k, columns, depth - k);
      if (!TransposeRight) step.right.template fetch<kMaxThreads>(product.right, k, column, depth - k, columns);
    };
    Tile sums[kRowTiles][kColumns / kTile] = {};
    const int own_row = wave_index() * kRowTiles * kTile;
    stream_steps(shared.stages, ceil_div(depth, kStep), fetch, [&](int /*index*/, Step& step) {
      BURNISH_UNROLL
      for (int k = 0; k < kStep; k += kTile) {
        LeftTile left[kRowTiles];
        BURNISH_UNROLL
        for (int i = 0; i < kRowTiles; ++i)
          left[i] = load_left(step.left.at(own_row + i * kTile, k), step.left.kStride);
        BURNISH_UNROLL
        for (int j = 0; j < kColumns / kTile; ++j) {
          const RightTile right = TransposeRight
                                      ? load_right_transposed(step.right.at(j * kTile, k), step.right.kStride)
                                      : load_right(step.right.at(k, j * kTile), step.right.kStride);
          BURNISH_UNROLL
          for (int i = 0; i < kRowTiles; ++i) multiply_add(sums[i][j], left[i], right);
        }
      }
    });
    for_each_value(sums, [&](float sum, Element e) {
      finish_product<BFloat16>(product, row + own_row + e.row, column + e.column, sum);
    });
  }
};

template <bool TransposeRight>
void tiled_product(const Call& call, const Product& product) {
  using Kernel = TiledProductKernel<TransposeRight>;
  launch_tiled(call, ceil_div(product.output.rows, Kernel::kRows) * ceil_div(product.output.columns, Kernel::kColumns),
               Kernel{product});
}

bool has_whole_chunks(const Tensor& matrix) {
  return std::bit_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kChunk == 0 && matrix.columns % kChunk == 0;
}

void portable_product(const Call& call, const Product& product) {
  if (product.left.dtype == DType::F32) return plain_product<float, float>(call, product);
  if (product.output.dtype == DType::F32) return plain_product<BFloat16, float>(call, product);
  if (!call.uses_tiles() || product.transpose_left || !has_whole_chunks(product.left) ||
      !has_whole_chunks(product.right))
    return plain_product<BFloat16, BFloat16>(call, product);
  (product.transpose_right ? tiled_product<true> : tiled_product<false>)(call, product);
}

}  // namespace

void multiply(const Call& call, Product product) {
  ProductLibrary* library = call.backend.library();
  if (!product.left_scales && !call.backend.uses_library(call.tier)) return portable_product(call, product);
  if (product.bias && !library->adds_bias()) {
    Product bias_alone = product;
    bias_alone.left.rows = bias_alone.left.columns = 0;
    with_type(product.output.dtype, [&]<typename T>(T) { plain_product<T, T>(call, bias_alone); });
    product.bias = {};
    product.accumulate = true;
  }
  library->multiply(product, call.workspace);
}

}  // namespace burnish::gpu
