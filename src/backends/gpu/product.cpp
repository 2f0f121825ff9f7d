// The experts' products, and all the others on a device whose library is missing or wrong.
#include <algorithm>
#include <bit>

#include "backends/gpu/mxfp4_share.h"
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

/// On bf16. A block takes 128 rows by `Columns`, and each wave 64 of those columns. A transposed left factor makes a
/// weight's gradient, which is fp32. A `Coded` right factor is in MXFP4.
template <int Columns, bool TransposeLeft, bool TransposeRight, bool Coded = false>
struct TiledProductKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRows = 128;
  static constexpr int kStep = 64;
  static constexpr int kWaveColumns = 64;
  static constexpr int kWavesDown = kWaves * kWaveColumns / Columns;
  static constexpr int kWaveRows = kRows / kWavesDown;
  static constexpr int kRowTiles = kWaveRows / kTile;
  using Out = std::conditional_t<TransposeLeft, float, BFloat16>;
  using Sums = Tile[kRowTiles][kWaveColumns / kTile];
  using Right = std::conditional_t<TransposeRight, SharedMatrix<Columns, kStep>, SharedMatrix<kStep, Columns>>;

  struct Step {
    std::conditional_t<TransposeLeft, SharedMatrix<kStep, kRows>, SharedMatrix<kRows, kStep>> left;
    Right right;
  };
  union Shared {
    Step stages[kStreamStages];
    alignas(16) float sums[kWavesDown * kTile][Columns + 4];  ///< They pass through here, to be written in chunks.
  };

  ProductJob job;

  static BURNISH_DEVICE int own_row() { return wave_index() % kWavesDown * kWaveRows; }
  static BURNISH_DEVICE int own_column() { return wave_index() / kWavesDown * kWaveColumns; }

  static BURNISH_DEVICE void add_step(Sums& sums, Step& step) {
    BURNISH_UNROLL
    for (int k = 0; k < kStep; k += kTile) {
      LeftTile left[kRowTiles];
      BURNISH_UNROLL
      for (int i = 0; i < kRowTiles; ++i) {
        const int row = own_row() + i * kTile;
        left[i] = TransposeLeft ? load_left_transposed(step.left.at(k, row), step.left.kStride)
                                : load_left(step.left.at(row, k), step.left.kStride);
      }
      BURNISH_UNROLL
      for (int j = 0; j < kWaveColumns / kTile; ++j) {
        const int column = own_column() + j * kTile;
        const RightTile right = TransposeRight ? load_right_transposed(step.right.at(column, k), Right::kStride)
                                               : load_right(step.right.at(k, column), Right::kStride);
        BURNISH_UNROLL
        for (int i = 0; i < kRowTiles; ++i) multiply_add(sums[i][j], left[i], right);
      }
    }
  }

  /// Each wave's tiles go a row of them at a time.
  static BURNISH_DEVICE void store(Sums& sums, Shared& shared, const ProductBlock& block) {
    for (int i = 0; i < kRowTiles; ++i) {
      barrier();
      for_each_value(sums, [&](float sum, Element e) {
        if (e.i == i) shared.sums[own_row() / kRowTiles + e.row % kTile][own_column() + e.column] = sum;
      });
      barrier();
      BURNISH_UNROLL_BY(2)
      for (int index = thread_index() * kChunk; index < kWavesDown * kTile * Columns; index += kMaxThreads * kChunk) {
        const int row = index / Columns;
        block.finish_chunk<Out>(row / kTile * kWaveRows + i * kTile + row % kTile, index % Columns,
                                &shared.sums[row][index % Columns]);
      }
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const ProductBlock block = job.own_block(kRows, Columns);
    if (block.is_empty() || block.depth() == 0) return;  // Only a gradient can have no depth, and it is added.
    const Product& product = block.product;
    const int steps = ceil_div(block.depth(), kStep);
    Mxfp4Share<kMaxThreads, Right> codes;
    const auto load_codes = [&](int index) {
      codes.load(product.right, block.exponents, TransposeRight ? block.column : index * kStep,
                 TransposeRight ? index * kStep : block.column);
    };
    // The codes of the step after it then have a whole step in which to arrive.
    const auto decode = [&](int index) {
      codes.decode(shared.stages[index % kStreamStages].right);
      load_codes(index + 1);
    };
    if constexpr (Coded) load_codes(0);
    const auto fetch = [&](int index, Step& step) {
      const int k = index * kStep;
      fetch_factor<kMaxThreads>(step.left, product.left, TransposeLeft ? k : block.row, TransposeLeft ? block.row : k);
      if constexpr (Coded) {
        if (index == 0 || kStreamStages == 1) decode(index);
      } else {
        fetch_factor<kMaxThreads>(step.right, product.right, TransposeRight ? block.column : k,
                                  TransposeRight ? k : block.column);
      }
    };
    Sums sums = {};
    const bool is_inside =
        block.row + own_row() < product.output.rows && block.column + own_column() < product.output.columns;
    stream_steps(shared.stages, steps, fetch, [&]([[maybe_unused]] int index, Step& step, auto fetch_ahead) {
      fetch_ahead();
      if (is_inside) add_step(sums, step);
      if constexpr (Coded && kStreamStages > 1) {
        if (index + 1 < steps) decode(index + 1);
      }
    });
    store(sums, shared, block);
  }
};

/// Wide blocks read less for each sum. But fewer of them run at once, which a thin product cannot afford.
template <bool TransposeLeft, bool TransposeRight>
void tiled_product(const Call& call, const ProductJob& job) {
  const auto launch_with = [&]<int Columns, bool Coded = false>() {
    using Kernel = TiledProductKernel<Columns, TransposeLeft, TransposeRight, Coded>;
    launch_tiled(call, job.blocks(Kernel::kRows, Columns), Kernel{job});
  };
  if constexpr (!TransposeLeft) {
    if (job.exponents) return launch_with.template operator()<128, true>();
  }
  const Product& product = job.product;
  if (std::min({product.output.columns, product.left.rows, product.left.columns}) > 64)
    return launch_with.template operator()<128>();
  launch_with.template operator()<64>();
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
  if (!product.left_scales && !(call.backend.uses_library(call.tier) && library->takes(product)))
    return portable_product(call, {product});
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
