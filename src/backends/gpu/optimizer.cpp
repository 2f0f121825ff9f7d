// The gradient's norm, and the update.
#include <algorithm>
#include <array>

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"
#include "ops/adamw_update.h"
#include "ops/moment_codes.h"

namespace burnish::gpu {
namespace {

constexpr int kSumThreads = 256;
constexpr int kPieceColumns = 16 * kSumThreads;

/// The blocks take turns at pieces of rows, and each writes, or adds, its sum to its own place in `op.total`.
template <typename T>
struct SumKernel {
  static constexpr int kMaxThreads = kSumThreads;
  op::Sum op;
  bool accumulate;

  BURNISH_DEVICE void operator()() const {
    const int64_t row_pieces = ceil_div(op.input.columns, kPieceColumns);
    float sum = 0;
    for (int64_t piece = block_index(); piece < op.input.rows * row_pieces; piece += block_count()) {
      const int64_t first = piece % row_pieces * kPieceColumns + thread_index();
      const T* row = at<T>(op.input, piece / row_pieces);
      BURNISH_UNROLL
      for (int i = 0; i < kPieceColumns; i += kSumThreads) {
        const float value = first + i < op.input.columns ? load(row + first + i) : 0;
        sum += op.squares ? value * value : value;
      }
    }
    sum = block_reduce(sum, Add{});
    float* total = at<float>(op.total, 0, block_index());
    if (thread_index() == 0) *total = accumulate ? *total + sum : sum;
  }
};

template <typename Value>
BURNISH_DEVICE float value_to_store(float value, const MomentEncoder& encoder) {
  return std::is_same_v<Value, float> ? value : encoder.in_bf16(value, AdamWPart::Value);
}

template <typename Value, typename Moment>
struct AdamWKernel {
  static constexpr int kMaxThreads = 256;
  op::AdamW op;
  AdamWUpdate update;

  BURNISH_DEVICE void operator()() const {
    const int64_t i = global_thread_index();
    if (i >= op.values.columns) return;
    float value = load(at<Value>(op.values, 0, i));
    float mean = load(at<Moment>(op.mean, 0, i));
    float variance = load(at<Moment>(op.variance, 0, i));
    update(value, *at<float>(op.gradients, 0, i), mean, variance);
    if constexpr (std::is_same_v<Moment, BFloat16>) {
      const MomentEncoder encoder(op.step, i);
      value = value_to_store<Value>(value, encoder);
      mean = encoder.in_bf16(mean, AdamWPart::Mean);
      variance = encoder.in_bf16(variance, AdamWPart::Variance);
    }
    store(value, at<Value>(op.values, 0, i));
    store(mean, at<Moment>(op.mean, 0, i));
    store(variance, at<Moment>(op.variance, 0, i));
  }
};

/// The same with moments in bf16, where a thread can take a whole chunk.
template <typename Value>
struct RoundedAdamWKernel {
  static constexpr int kMaxThreads = 256;
  op::AdamW op;
  AdamWUpdate update;

  BURNISH_DEVICE void operator()() const {
    const int64_t first = global_thread_index() * kChunk;
    if (first >= op.values.columns) return;
    Chunk values = load_chunk(at<Value>(op.values, 0, first));
    Chunk mean = load_chunk(at<BFloat16>(op.mean, 0, first));
    Chunk variance = load_chunk(at<BFloat16>(op.variance, 0, first));
    const Chunk gradients = load_chunk(at<float>(op.gradients, 0, first));
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      update(values[i], gradients[i], mean[i], variance[i]);
      const MomentEncoder encoder(op.step, first + i);
      values[i] = value_to_store<Value>(values[i], encoder);
      mean[i] = encoder.in_bf16(mean[i], AdamWPart::Mean);
      variance[i] = encoder.in_bf16(variance[i], AdamWPart::Variance);
    }
    store_chunk(values, at<Value>(op.values, 0, first));
    store_chunk(mean, at<BFloat16>(op.mean, 0, first));
    store_chunk(variance, at<BFloat16>(op.variance, 0, first));
  }
};

/// One group for each block of 8-bit moments.
template <typename Value>
struct CodedAdamWKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kLaneValues = kMomentBlock / kLanes;
  op::AdamW op;
  AdamWUpdate update;

  BURNISH_DEVICE void operator()() const {
    const int64_t block = global_thread_index() / kLanes;
    if (block >= op.mean_scales.columns) return;
    const auto index_of = [&](int k) { return block * kMomentBlock + k * kLanes + lane_index(); };
    float* mean_scale = at<float>(op.mean_scales, 0, block);
    float* variance_scale = at<float>(op.variance_scales, 0, block);
    float values[kLaneValues] = {};
    float mean[kLaneValues] = {};
    float variance[kLaneValues] = {};
    float largest_mean = 0;
    float largest_variance = 0;
    BURNISH_UNROLL
    for (int k = 0; k < kLaneValues; ++k) {
      const int64_t i = index_of(k) < op.values.columns ? index_of(k) : op.values.columns - 1;  // The last may repeat.
      values[k] = load(at<Value>(op.values, 0, i));
      mean[k] = decode_mean(*at<uint8_t>(op.mean, 0, i), *mean_scale);
      variance[k] = decode_variance(*at<uint8_t>(op.variance, 0, i), *variance_scale);
      update(values[k], *at<float>(op.gradients, 0, i), mean[k], variance[k]);
      largest_mean = fmaxf(largest_mean, fabsf(mean[k]));
      largest_variance = fmaxf(largest_variance, variance[k]);
    }
    largest_mean = lane_reduce(largest_mean, Max{});
    largest_variance = lane_reduce(largest_variance, Max{});
    BURNISH_UNROLL
    for (int k = 0; k < kLaneValues; ++k) {
      const int64_t i = index_of(k);
      if (i >= op.values.columns) break;
      const MomentEncoder encoder(op.step, i);
      store(value_to_store<Value>(values[k], encoder), at<Value>(op.values, 0, i));
      *at<uint8_t>(op.mean, 0, i) = encoder.mean(mean[k], largest_mean);
      *at<uint8_t>(op.variance, 0, i) = encoder.variance(variance[k], largest_variance);
    }
    if (lane_index() > 0) return;
    *mean_scale = largest_mean;
    *variance_scale = largest_variance;
  }
};

}  // namespace

void run(const Call& call, const op::Sum& op) {
  const int64_t blocks = std::min<int64_t>(op.input.rows * ceil_div(op.input.columns, kPieceColumns), kSumBlocks);
  const Tensor partial{call.workspace, DType::F32, 1, blocks, blocks};
  with_type(op.input.dtype, [&]<typename T>(T) {
    launch(call.stream(), {blocks, kSumThreads, kReduceBytes}, SumKernel<T>{{op.input, op.squares, partial}, false});
  });
  launch(call.stream(), {1, kSumThreads, kReduceBytes}, SumKernel<float>{{partial, false, op.total}, true});
}

void run(const Call& call, const op::AdamW& op) {
  const AdamWUpdate update(op);
  if (op.mean.dtype == DType::F32)
    return launch_over(call.stream(), op.values.columns, AdamWKernel<float, float>{op, update});
  with_type(op.values.dtype, [&]<typename T>(T) {
    if (op.mean_scales) {
      launch_over(call.stream(), op.mean_scales.columns * kLanes, CodedAdamWKernel<T>{op, update});
    } else if (std::ranges::all_of(std::array{op.values, op.gradients, op.mean, op.variance}, lies_in_chunks)) {
      launch_over(call.stream(), op.values.columns / kChunk, RoundedAdamWKernel<T>{op, update});
    } else {
      launch_over(call.stream(), op.values.columns, AdamWKernel<T, BFloat16>{op, update});
    }
  });
}

}  // namespace burnish::gpu
