// The experts' products, and all the others on a device whose library is missing or wrong.
#include <bit>

#include "backends/gpu/product_job.h"

namespace burnish::gpu {
namespace {

/// A block takes a square of the output, and each thread every sixteenth row and column of that.
template <typename In, typename Out>
struct PlainProductKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr int kSide = 64;
  static constexpr int kStep = 16;
  static constexpr int kOwn = kSide / 16;
  using Slab = float[kStep][kSide + 1];
  ProductJob job;

  static BURNISH_DEVICE float value(const Tensor& matrix, const Tensor& exponents, int row, int column) {
    const bool is_coded = exponents.data != nullptr;
    if (row >= matrix.rows || column >= matrix.columns * (is_coded ? 2 : 1)) return 0;
    return is_coded ? mxfp4_value(matrix, exponents, row, column) : load(at<In>(matrix, row, column));
  }

  /// slab[k][i] = matrix[first + i, first_k + k], or the transpose's.
  static BURNISH_DEVICE void fetch(Slab& slab, const Tensor& matrix, const Tensor& exponents, bool transposed,
                                   int first, int first_k) {
    for (int index = thread_index(); index < kStep * kSide; index += kMaxThreads) {
      const int k = transposed ? index / kSide : index % kStep;
      const int i = transposed ? index % kSide : index / kStep;
      slab[k][i] = value(matrix, exponents, transposed ? first_k + k : first + i, transposed ? first + i : first_k + k);
    }
  }

  BURNISH_DEVICE void operator()() const {
    const ProductBlock block = job.own_block(kSide, kSide);
    if (block.is_empty()) return;
    const Product& product = block.product;
    auto* slabs = reinterpret_cast<Slab*>(shared_memory());
    const auto row_of = [](int v) { return thread_index() / 16 + v / kOwn * 16; };
    const auto column_of = [](int v) { return thread_index() % 16 + v % kOwn * 16; };
    float sums[kOwn * kOwn] = {};
    for (int first_k = 0; first_k < block.depth(); first_k += kStep) {
      fetch(slabs[0], product.left, {}, product.transpose_left, block.row, first_k);
      fetch(slabs[1], product.right, block.exponents, !product.transpose_right, block.column, first_k);
      barrier();
      for (int k = 0; k < kStep; ++k) {
        BURNISH_UNROLL
        for (int v = 0; v < kOwn * kOwn; ++v) sums[v] += slabs[0][k][row_of(v)] * slabs[1][k][column_of(v)];
      }
      barrier();
    }
    BURNISH_UNROLL
    for (int v = 0; v < kOwn * kOwn; ++v) block.finish<Out>(row_of(v), column_of(v), sums[v]);
  }
};

template <typename In, typename Out>
void plain_product(const Call& call, const ProductJob& job) {
  using Kernel = PlainProductKernel<In, Out>;
  launch(call.stream(),
         {job.blocks(Kernel::kSide, Kernel::kSide), Kernel::kMaxThreads, 2 * sizeof(typename Kernel::Slab)},
         Kernel{job});
}

/// On bf16. Each wave takes two rows of tiles. A transposed left factor makes a weight's gradient, which is fp32.
template <bool TransposeLeft, bool TransposeRight>
struct TiledProductKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRowTiles = 2;
  static constexpr int kRows = kWaves * kRowTiles * kTile;
  static constexpr int kColumns = 64;
  static constexpr int kStep = 64;
  using Out = std::conditional_t<TransposeLeft, float, BFloat16>;
  using Sums = Tile[kRowTiles][kColumns / kTile];

  struct Step {
    std::conditional_t<TransposeLeft, SharedMatrix<kStep, kRows>, SharedMatrix<kRows, kStep>> left;
    std::conditional_t<TransposeRight, SharedMatrix<kColumns, kStep>, SharedMatrix<kStep, kColumns>> right;
  };
  union Shared {
    Step stages[kStreamStages];
    alignas(16) float sums[kRows][kColumns + 4];  ///< They pass through here, so that they are written in chunks.
  };

  ProductJob job;

  static BURNISH_DEVICE void add_step(Sums& sums, Step& step, int own_row) {
    BURNISH_UNROLL
    for (int k = 0; k < kStep; k += kTile) {
      LeftTile left[kRowTiles];
      BURNISH_UNROLL
      for (int i = 0; i < kRowTiles; ++i) {
        left[i] = TransposeLeft ? load_left_transposed(step.left.at(k, own_row + i * kTile), step.left.kStride)
                                : load_left(step.left.at(own_row + i * kTile, k), step.left.kStride);
      }
      BURNISH_UNROLL
      for (int j = 0; j < kColumns / kTile; ++j) {
        const RightTile right = TransposeRight ? load_right_transposed(step.right.at(j * kTile, k), step.right.kStride)
                                               : load_right(step.right.at(k, j * kTile), step.right.kStride);
        BURNISH_UNROLL
        for (int i = 0; i < kRowTiles; ++i) multiply_add(sums[i][j], left[i], right);
      }
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const ProductBlock block = job.own_block(kRows, kColumns);
    if (block.is_empty() || block.depth() == 0) return;  // Only a gradient can have no depth, and it is added.
    const auto fetch = [&](int index, Step& step) {
      const int k = index * kStep;
      fetch_factor<kMaxThreads>(step.left, block.product.left, {}, TransposeLeft ? k : block.row,
                                TransposeLeft ? block.row : k);
      fetch_factor<kMaxThreads>(step.right, block.product.right, TransposeLeft ? Tensor{} : block.exponents,
                                TransposeRight ? block.column : k, TransposeRight ? k : block.column);
    };
    Sums sums = {};
    const int own_row = wave_index() * kRowTiles * kTile;
    stream_steps(shared.stages, ceil_div(block.depth(), kStep), fetch, [&](int /*index*/, Step& step) {
      if (block.row + own_row < block.product.output.rows) add_step(sums, step, own_row);
    });
    barrier();
    for_each_value(sums, [&](float sum, Element e) { shared.sums[own_row + e.row][e.column] = sum; });
    barrier();
    BURNISH_UNROLL_BY(2)
    for (int index = thread_index() * kChunk; index < kRows * kColumns; index += kMaxThreads * kChunk)
      block.finish_chunk<Out>(index / kColumns, index % kColumns, &shared.sums[index / kColumns][index % kColumns]);
  }
};

template <bool TransposeLeft, bool TransposeRight>
void tiled_product(const Call& call, const ProductJob& job) {
  using Kernel = TiledProductKernel<TransposeLeft, TransposeRight>;
  launch_tiled(call, job.blocks(Kernel::kRows, Kernel::kColumns), Kernel{job});
}

/// A last chunk may reach past the row's end, unless the sum runs along the row.
bool has_chunks(const Tensor& matrix, bool sums_along_rows) {
  return std::bit_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kChunk == 0 &&
         (!sums_along_rows || matrix.columns % kChunk == 0);
}

void portable_product(const Call& call, const ProductJob& job) {
  const Product& product = job.product;
  if (product.left.dtype == DType::F32) return plain_product<float, float>(call, job);
  const bool is_tiled = call.uses_tiles() && has_chunks(product.left, !product.transpose_left) &&
                        has_chunks(product.right, product.transpose_right);
  if (product.output.dtype == DType::F32) {
    const bool is_gradient = product.transpose_left && !product.transpose_right;
    return (is_tiled && is_gradient ? tiled_product<true, false> : plain_product<BFloat16, float>)(call, job);
  }
  if (!is_tiled || product.transpose_left) return plain_product<BFloat16, BFloat16>(call, job);
  (product.transpose_right ? tiled_product<false, true> : tiled_product<false, false>)(call, job);
}

}  // namespace

void multiply(const Call& call, Product product) {
  ProductLibrary* library = call.backend.library();
  if (!product.left_scales && !call.backend.uses_library(call.tier)) return portable_product(call, {product});
  if (product.bias && !library->adds_bias()) {
    Product bias_alone = product;
    bias_alone.left.rows = bias_alone.left.columns = 0;
    with_type(product.output.dtype, [&]<typename T>(T) { plain_product<T, T>(call, {bias_alone}); });
    product.bias = {};
    product.accumulate = true;
  }
  library->multiply(product, call.workspace);
}

void run(const Call& call, const op::ExpertLinear& op) {
  const Product product{.left = op.input,
                        .right = op.weight,
                        .transpose_right = !op.inputs_first,
                        .bias = op.bias,
                        .scale = op.scale,
                        .accumulate = op.accumulate,
                        .output = op.output};
  portable_product(call, {product, op.offsets, op.exponents});
}

void run(const Call& call, const op::ExpertGradient& op) {
  const Product product{
      .left = op.left, .transpose_left = true, .right = op.right, .accumulate = true, .output = op.d_weight};
  portable_product(call, {product, op.offsets});
}

}  // namespace burnish::gpu
