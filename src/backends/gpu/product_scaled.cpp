// Products in fp16, FP8 and INT8. The factors pass through registers on their way to shared memory, a step ahead, so no
// GPU needs asynchronous copies for them.
//
// In fp16 the factors are bf16 in memory, and a block converts them as they pass. It keeps one scale for each factor,
// and lowers it, with the sums so far, at the rare step that would overflow. So nothing overflows, and a value is exact
// unless it is under 2^-28 of the largest that the block has met.
#include <algorithm>

#include "backends/gpu/product_blocks.h"

namespace burnish::gpu {
namespace {

/// One thread's chunks of a step of a factor.
template <int Threads, typename Matrix>
class FactorShare {
 public:
  /// Beyond the factor are zeros. Nothing waits for the values until they are used.
  BURNISH_DEVICE void load(const Tensor& from, int first_row, int first_column) {
    const int rows = static_cast<int>(from.rows) - first_row;
    columns_ = static_cast<int>(from.columns) - first_column;
    const BFloat16* own = at<BFloat16>(from, first_row + own_row(), first_column + own_column());
    const auto stride = static_cast<uint32_t>(from.stride);
    const auto load_all = [&](auto is_valid) {
      BURNISH_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const BFloat16* chunk = own + uint64_t{stride} * static_cast<uint32_t>(i * kPassRows);
        chunks_[i] = load_or_zeros(reinterpret_cast<const Words*>(chunk), is_valid(own_row() + i * kPassRows));
      }
    };
    if (rows >= Matrix::kRows && columns_ >= Matrix::kColumns) return load_all([](int /*row*/) { return true; });
    load_all([&](int row) { return row < rows && own_column() < columns_; });
  }

  /// Clears what a last chunk has brought from beyond the end of its row.
  BURNISH_DEVICE void trim() {
    if (columns_ % kChunk == 0) return;
    for_each_pair([&](uint32_t& pair, int column) {
      if (column + 1 >= columns_) pair = column < columns_ ? pair & 0xffffU : 0;
    });
  }

  BURNISH_DEVICE float largest() const {
    float largest = 0;
    BURNISH_UNROLL
    for (const Words& chunk : chunks_) largest = largest_magnitude(largest, chunk.values);
    return largest;
  }

  BURNISH_DEVICE void convert(const Fp16Scale& scale) {
    for_each_pair([&](uint32_t& pair, int /*column*/) { pair = scale.convert(pair); });
  }

  BURNISH_DEVICE void store(Matrix& to) const {
    BURNISH_UNROLL
    for (int i = 0; i < kCount; ++i)
      *reinterpret_cast<Words*>(to.at(own_row() + i * kPassRows, own_column())) = chunks_[i];
  }

 private:
  static constexpr int kRowThreads = Matrix::kColumns / kChunk;
  static constexpr int kPassRows = Threads / kRowThreads;
  static constexpr int kCount = Matrix::kRows / kPassRows;

  /// Eight threads store at once. If they have two rows, those must be four apart to lie in different banks.
  static BURNISH_DEVICE int own_row() {
    const int row = thread_index() / kRowThreads;
    return kRowThreads >= 8 ? row : (row & ~7) + row % 2 * 4 + row % 8 / 2;
  }
  static BURNISH_DEVICE int own_column() { return thread_index() % kRowThreads * kChunk; }

  template <typename Visit>
  BURNISH_DEVICE void for_each_pair(Visit visit) {
    BURNISH_UNROLL
    for (int i = 0; i < 4 * kCount; ++i) visit(chunks_[i / 4].values[i % 4], own_column() + i % 4 * 2);
  }

  Words chunks_[kCount];
  int columns_;  ///< From the step's first to the factor's last.
};

/// A block's work. Factors of bytes are given as matrices of pairs.
template <typename Step, typename Sums>
class ScaledProduct {
 public:
  struct Memory {
    union {
      Step step;
      typename Sums::Room room;
    };
    int outgrown_at;  ///< The last depth at which a thread found that a scale does not hold.
  };

  BURNISH_DEVICE void run(const ProductBlock& block, Memory& memory) {
    if (block.is_empty() || block.depth() == 0) return;  // Only a gradient can have no depth, and it is added.
    const bool is_inside = Sums::is_inside(block);
    load(block, 0);
    for (int k = 0; k < block.depth(); k += Step::kDepth) {
      if constexpr (kIsFp16) {
        convert(memory, k);
      } else {
        barrier();  // Every wave has finished with the step before.
      }
      left_.store(memory.step.left);
      right_.store(memory.step.right);
      barrier();
      if (k + Step::kDepth < block.depth()) load(block, k + Step::kDepth);
      if (is_inside) sums_.add(memory.step);
    }
    scale_back(block);
    if constexpr (kIsFp16) {
      sums_.template store<std::conditional_t<Step::kTransposeLeft, float, BFloat16>>(memory.room, block);
    } else if (block.product.output.dtype == DType::F32) {
      sums_.template store<float>(memory.room, block);
    } else {
      sums_.template store<BFloat16>(memory.room, block);
    }
  }

 private:
  static constexpr bool kIsFp16 = std::is_same_v<typename Step::Type, Float16>;
  /// It leaves room for values 16 times as large.
  static constexpr int kLargestExponent = 11;

  BURNISH_DEVICE void load(const ProductBlock& block, int k) {
    const Product& product = block.product;
    left_.load(product.left, Step::kTransposeLeft ? k : block.row, Step::kTransposeLeft ? block.row : k);
    right_.load(product.right, Step::kTransposeRight ? block.column : k, Step::kTransposeRight ? k : block.column);
  }

  /// Returns what that does to the sums.
  static BURNISH_DEVICE float fit_scale(Fp16Scale& scale, float own_largest) {
    const float largest = block_reduce(own_largest, Max{});
    const float unit = scale.unit;
    if (!scale.holds(largest)) scale = Fp16Scale::of<kLargestExponent>(largest);
    return scale.factor * unit;
  }

  /// Its barrier also shows that every wave has finished with the step before, whose memory block_reduce takes.
  BURNISH_DEVICE void convert(Memory& memory, int k) {
    left_.trim();
    right_.trim();
    const float left = left_.largest();
    const float right = right_.largest();
    if (k == 0 || !left_scale_.holds(left) || !right_scale_.holds(right)) memory.outgrown_at = k;
    barrier();
    if (memory.outgrown_at == k) {
      float change = fit_scale(left_scale_, left);
      change *= fit_scale(right_scale_, right);
      sums_.for_each([&](float& sum, int /*row*/, int /*column*/) { sum *= change; });
    }
    left_.convert(left_scale_);
    right_.convert(right_scale_);
  }

  BURNISH_DEVICE void scale_back(const ProductBlock& block) {
    const auto scale_of = [](const Tensor& scales, int index) {
      return *at<float>(scales, 0, least(index, static_cast<int>(scales.columns) - 1));
    };
    sums_.for_each([&](float& sum, [[maybe_unused]] int row, [[maybe_unused]] int column) {
      if constexpr (kIsFp16) {
        sum *= left_scale_.unit * right_scale_.unit;
      } else {
        if constexpr (std::is_same_v<typename Step::Type, Int8Pair>)
          sum = static_cast<float>(static_cast<int32_t>(bits_of(sum)));
        sum = sum * scale_of(block.product.left_scales, block.row + row) *
              scale_of(block.product.right_scales, block.column + column);
      }
    });
  }

  Sums sums_ = {};
  FactorShare<Sums::kThreads, typename Step::Left> left_;
  FactorShare<Sums::kThreads, typename Step::Right> right_;
  Fp16Scale left_scale_ = Fp16Scale::of<kLargestExponent>(0);
  Fp16Scale right_scale_ = left_scale_;
};

constexpr int kScaledColumns = 128;
/// Two blocks then share a multiprocessor, even of sm_75, so that one multiplies while the other stores.
constexpr int kScaledDepth = 32;

template <typename T, bool TransposeLeft, bool TransposeRight>
struct ScaledTileKernel {
  /// Deeper steps need fewer barriers. Only fp16 has the registers for them, and sm_75 has not the shared memory.
  static constexpr bool kIsDeep = std::is_same_v<T, Float16> && kSharedBytes >= kNvidiaSharedBytes;
  using Step = ProductStep<T, kScaledColumns, kIsDeep ? 2 * kScaledDepth : kScaledDepth, TransposeLeft, TransposeRight>;
  using Work = ScaledProduct<Step, TileSums<Step>>;
  using Shared = typename Work::Memory;
  static constexpr int kWaves = TileSums<Step>::kWaves;
  static constexpr int kMaxThreads = TileSums<Step>::kThreads;

  ProductJob job;

  BURNISH_DEVICE void operator()([[maybe_unused]] Shared& shared) const {
    if constexpr (kHasTilesOf<T>) Work().run(job.own_block(kProductRows, kScaledColumns), shared);
  }
};

template <typename T, bool TransposeLeft, bool TransposeRight>
struct ScaledDotKernel {
  using Step = ProductStep<T, kScaledColumns, kScaledDepth, TransposeLeft, TransposeRight>;
  using Work = ScaledProduct<Step, DotSums<Step>>;
  static constexpr int kMaxThreads = DotSums<Step>::kThreads;

  ProductJob job;

  BURNISH_DEVICE void operator()() const {
    if constexpr (kHasDotProducts && !std::is_same_v<T, Fp8Pair>)
      Work().run(job.own_block(kProductRows, kScaledColumns),
                 *reinterpret_cast<typename Work::Memory*>(shared_memory()));
  }
};

template <typename T, bool TransposeLeft, bool TransposeRight>
void scaled_product(const Call& call, const ProductJob& job) {
  const int64_t blocks = job.blocks(kProductRows, kScaledColumns);
  if (call.backend.traits().has_matrix_cores)
    return launch_tiled(call, blocks, ScaledTileKernel<T, TransposeLeft, TransposeRight>{job});
  using Kernel = ScaledDotKernel<T, TransposeLeft, TransposeRight>;
  launch(call.stream(), {blocks, Kernel::kMaxThreads, sizeof(typename Kernel::Work::Memory)}, Kernel{job});
}

Tensor as_pairs(const Tensor& codes) {
  return {codes.data, DType::BF16, codes.rows, codes.columns / 2, codes.stride / 2};
}

}  // namespace

void fp16_product(const Call& call, const ProductJob& job) {
  if (job.product.transpose_left) return scaled_product<Float16, true, false>(call, job);
  (job.product.transpose_right ? scaled_product<Float16, false, true> : scaled_product<Float16, false, false>)(call,
                                                                                                               job);
}

void byte_product(const Call& call, const Product& product, ProductFormat format) {
  const int64_t depth = product.depth();
  const int64_t runs = format == ProductFormat::Fp8 ? ceil_div(depth, kLongestFp8Sum) : 1;
  const int64_t run_depth = round_up(ceil_div(depth, runs), op::kByteMultiple);
  ProductJob job{product};
  for (int64_t first = 0; first < depth; first += run_depth) {
    job.product.left = as_pairs(product.left.slice_columns(first, std::min(run_depth, depth - first)));
    job.product.right = as_pairs(product.right.slice_columns(first, std::min(run_depth, depth - first)));
    (format == ProductFormat::Fp8 ? scaled_product<Fp8Pair, false, true> : scaled_product<Int8Pair, false, true>)(call,
                                                                                                                  job);
    job.product.bias = {};
    job.product.accumulate = true;
  }
}

}  // namespace burnish::gpu
