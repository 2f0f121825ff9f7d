// The gradient's norm, and the update.
#include <algorithm>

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

struct AdamWKernel {
  static constexpr int kMaxThreads = 256;
  op::AdamW op;
  AdamWUpdate update;

  BURNISH_DEVICE void operator()() const {
    const int64_t i = global_thread_index();
    if (i >= op.values.columns) return;
    float value = *at<float>(op.values, 0, i);
    float mean = *at<float>(op.mean, 0, i);
    float variance = *at<float>(op.variance, 0, i);
    update(value, *at<float>(op.gradients, 0, i), mean, variance);
    *at<float>(op.values, 0, i) = value;
    *at<float>(op.mean, 0, i) = mean;
    *at<float>(op.variance, 0, i) = variance;
  }
};

/// One group for each block of 8-bit moments.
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
      values[k] = *at<float>(op.values, 0, i);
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
      *at<float>(op.values, 0, i) = values[k];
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
  if (op.mean_scales) {
    launch_over(call.stream(), op.mean_scales.columns * kLanes, CodedAdamWKernel{op, AdamWUpdate(op)});
  } else {
    launch_over(call.stream(), op.values.columns, AdamWKernel{op, AdamWUpdate(op)});
  }
}

}  // namespace burnish::gpu
