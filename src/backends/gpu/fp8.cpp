#include "ops/fp8.h"

#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {
namespace {

/// One block for each row. It reads the row twice, and the second read hits the first-level cache.
struct EncodeKernel {
  static constexpr int kMaxThreads = 1024;
  static constexpr int kThreadChunks = 4;
  op::EncodeFp8 op;

  struct alignas(8) Codes {
    uint32_t low;
    uint32_t high;
  };

  BURNISH_DEVICE void operator()() const {
    const BFloat16* row = at<BFloat16>(op.input, block_index());
    const int chunks = static_cast<int>(op.input.columns) / kChunk;
    float largest = 0;
    BURNISH_UNROLL_BY(kThreadChunks)
    for (int chunk = thread_index(); chunk < chunks; chunk += block_threads()) {
      BURNISH_UNROLL
      for (const float value : load_chunk(row + chunk * kChunk).values) largest = fmaxf(largest, fabsf(value));
    }
    const float scale = fp8_scale(block_reduce(largest, Max{}));
    if (thread_index() == 0) *at<float>(op.output.scales, 0, block_index()) = scale;
    const float factor = 1 / scale;
    auto* codes = reinterpret_cast<Codes*>(at<uint8_t>(op.output.codes, block_index()));
    BURNISH_UNROLL_BY(kThreadChunks)
    for (int chunk = thread_index(); chunk < chunks; chunk += block_threads()) {
      const Chunk x = load_chunk(row + chunk * kChunk);
      const auto pair = [&](int i) { return pack_e4m3(x[i] * factor, x[i + 1] * factor); };
      codes[chunk] = {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
    }
  }
};

}  // namespace

void run(const Call& call, const op::EncodeFp8& op) {
  const int64_t threads = round_up(ceil_div(op.input.columns, kChunk * EncodeKernel::kThreadChunks), kLanes);
  launch(call.stream(),
         {op.input.rows, static_cast<int>(std::min<int64_t>(threads, EncodeKernel::kMaxThreads)), kReduceBytes},
         EncodeKernel{op});
}

void run(const Call& call, const op::Fp8Product& op) {
  multiply(call, {.left = op.left.codes,
                  .right = op.right.codes,
                  .transpose_right = true,
                  .bias = op.bias,
                  .accumulate = op.accumulate,
                  .output = op.output,
                  .left_scales = op.left.scales,
                  .right_scales = op.right.scales});
}

}  // namespace burnish::gpu
