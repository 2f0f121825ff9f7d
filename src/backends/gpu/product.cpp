// The experts' products, and all the others on a device whose library is missing or wrong.
#include <algorithm>

#include "backends/gpu/mxfp4_share.h"
#include "backends/gpu/product_blocks.h"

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

/// On bf16. A transposed left factor makes a weight's gradient, which is fp32. A `Coded` right factor is in MXFP4.
template <int Columns, bool TransposeLeft, bool TransposeRight, bool Coded = false>
struct TiledProductKernel {
  static constexpr int kStep = 64;
  using Step = ProductStep<BFloat16, Columns, kStep, TransposeLeft, TransposeRight>;
  using Sums = TileSums<Step>;
  static constexpr int kWaves = Sums::kWaves;
  static constexpr int kMaxThreads = Sums::kThreads;

  union Shared {
    Step stages[kStreamStages];
    typename Sums::Room room;
  };

  ProductJob job;

  /// Without tiles of bf16, product_scaled.cpp takes all the other products.
  BURNISH_DEVICE void operator()([[maybe_unused]] Shared& shared) const {
    if constexpr (kHasTilesOf<BFloat16> || Coded) run(shared);
  }

  BURNISH_DEVICE void run(Shared& shared) const {
    const ProductBlock block = job.own_block(kProductRows, Columns);
    if (block.is_empty() || block.depth() == 0) return;  // Only a gradient can have no depth, and it is added.
    const Product& product = block.product;
    const int steps = ceil_div(block.depth(), kStep);
    Mxfp4Share<kMaxThreads, typename Step::Right> codes;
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
    const bool is_inside = Sums::is_inside(block);
    stream_steps(shared.stages, steps, fetch, [&]([[maybe_unused]] int index, Step& step, auto fetch_ahead) {
      fetch_ahead();
      if (is_inside) sums.add(step);
      if constexpr (Coded && kStreamStages > 1) {
        if (index + 1 < steps) decode(index + 1);
      }
    });
    sums.template store<std::conditional_t<TransposeLeft, float, BFloat16>>(shared.room, block);
  }
};

/// Wide blocks read less for each sum. But fewer of them run at once, which a thin product cannot afford.
template <bool TransposeLeft, bool TransposeRight>
void tiled_product(const Call& call, const ProductJob& job) {
  const auto launch_with = [&]<int Columns, bool Coded = false>() {
    using Kernel = TiledProductKernel<Columns, TransposeLeft, TransposeRight, Coded>;
    launch_tiled(call, job.blocks(kProductRows, Columns), Kernel{job});
  };
  if constexpr (!TransposeLeft) {
    if (job.exponents) return launch_with.template operator()<128, true>();
  }
  const Product& product = job.product;
  if (std::min({product.output.columns, product.left.rows, product.left.columns}) > 64)
    return launch_with.template operator()<128>();
  launch_with.template operator()<64>();
}

/// The fast kernels have three forms: forward, backward, and a weight's gradient in fp32.
bool has_fast_form(const Product& product) {
  const bool is_gradient = product.transpose_left && !product.transpose_right;
  return (product.output.dtype == DType::F32 ? is_gradient : !product.transpose_left) &&
         has_aligned_rows(product.left) && has_aligned_rows(product.right);
}

void plain_bf16_product(const Call& call, const ProductJob& job) {
  (job.product.output.dtype == DType::F32 ? plain_product<BFloat16, float> : plain_product<BFloat16, BFloat16>)(call,
                                                                                                                job);
}

/// The tiles take whole chunks along the sum, so the plain kernel first takes the rest, as of an odd vocabulary.
void multiply_remainder(const Call& call, Product& product) {
  const int64_t whole = product.left.columns / kChunk * kChunk;
  const auto depths = [&](int64_t first, int64_t count) {
    Product part = product;
    part.left = product.left.slice_columns(first, count);
    part.right =
        product.transpose_right ? product.right.slice_columns(first, count) : product.right.slice_rows(first, count);
    return part;
  };
  plain_bf16_product(call, {depths(whole, product.left.columns - whole)});
  product = depths(0, whole);
  product.bias = {};
  product.accumulate = true;
}

void portable_product(const Call& call, ProductJob job) {
  Product& product = job.product;
  if (product.left.dtype == DType::F32) return plain_product<float, float>(call, job);
  if (!has_fast_form(product)) return plain_bf16_product(call, job);
  if (call.backend.uses_fp16(call.tier) && !job.exponents) return fp16_product(call, job);
  const bool has_remainder = !product.transpose_left && product.left.columns % kChunk != 0;
  if (!call.uses_tiles() || (has_remainder && (job.offsets || product.left.columns < kChunk)))
    return plain_bf16_product(call, job);
  if (has_remainder) multiply_remainder(call, product);
  if (product.transpose_left) return tiled_product<true, false>(call, job);
  (product.transpose_right ? tiled_product<false, true> : tiled_product<false, false>)(call, job);
}

}  // namespace

void multiply(const Call& call, Product product) {
  ProductLibrary* library = call.backend.library();
  const bool is_in_fp16 = product.left.dtype == DType::BF16 && call.backend.uses_fp16(call.tier);
  if (is_in_fp16 || !call.backend.uses_library(call.tier) || !library->takes(product))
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
