// One block for each row of logits. It reads the row once for the softmax's denominator, and again for the gradient.
#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/logit_cap.h"

namespace burnish::gpu {
namespace {

/// sum(exp2(factor * (x - largest))) over the values seen so far.
struct RunningDenominator {
  float factor = kLog2E;
  float largest = -FLT_MAX;
  float sum = 0;

  BURNISH_DEVICE void raise_to(float value) {
    const float raised = fmaxf(largest, value);
    sum *= fast_exp2((largest - raised) * factor);
    largest = raised;
  }
  BURNISH_DEVICE float term(float value) const { return fast_exp2((value - largest) * factor); }
};

template <typename T, bool Caps>
struct CrossEntropyKernel {
  static constexpr int kMaxThreads = 1024;
  op::CrossEntropy op;

  BURNISH_DEVICE LogitCap<Caps> cap() const { return {op.cap}; }
  BURNISH_DEVICE float capped(float x) const { return cap()(x); }
  BURNISH_DEVICE Chunk load_capped(const T* logits) const { return cap()(load_chunk(logits)); }

  /// With the bits that it has in the sum, so that no probability exceeds 1.
  BURNISH_DEVICE float capped_at(const T* logits, int column) const {
    if (!Caps || column >= op.logits.columns / kChunk * kChunk) return capped(load(logits + column));
    return cap().one_of(load_chunk(logits + column / kChunk * kChunk), column % kChunk);
  }

  /// log(sum) - mean(u), where u = sharpness * (logit - largest), and the mean is under the softmax.
  BURNISH_DEVICE void write_entropy(const T* logits, const RunningDenominator& softmax, float sum) const {
    const int whole_chunks = static_cast<int>(op.logits.columns) / kChunk;
    float weighted = 0;
    const auto add = [&](float logit) { weighted += softmax.term(logit) * (logit - softmax.largest); };
    BURNISH_UNROLL_BY(2)
    for (int chunk = thread_index(); chunk < whole_chunks; chunk += block_threads()) {
      const Chunk x = load_capped(logits + chunk * kChunk);
      BURNISH_UNROLL
      for (const float value : x.values) add(value);
    }
    if (const int leftover = whole_chunks * kChunk + thread_index(); leftover < op.logits.columns)
      add(capped(load(logits + leftover)));
    weighted = block_reduce(weighted, Add{});
    if (thread_index() == 0) *at<float>(op.entropies, 0, block_index()) = logf(sum) - op.sharpness * weighted / sum;
  }

  BURNISH_DEVICE void operator()() const {
    T* logits = at<T>(op.logits, block_index());
    const int target = *at<int32_t>(op.targets, 0, block_index());
    const float target_logit = capped_at(logits, target);
    const int whole_chunks = static_cast<int>(op.logits.columns) / kChunk;
    const int leftover = whole_chunks * kChunk + thread_index();  // The last few columns go one to a thread.

    RunningDenominator softmax{op.sharpness * kLog2E};
    BURNISH_UNROLL_BY(4)
    for (int chunk = thread_index(); chunk < whole_chunks; chunk += block_threads()) {
      const Chunk x = load_capped(logits + chunk * kChunk);
      softmax.raise_to(fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7]))));
      BURNISH_UNROLL
      for (const float value : x.values) softmax.sum += softmax.term(value);
    }
    if (leftover < op.logits.columns) {
      softmax.raise_to(capped(load(logits + leftover)));
      softmax.sum += softmax.term(capped(load(logits + leftover)));
    }
    softmax.raise_to(block_reduce(softmax.largest, Max{}, -FLT_MAX));
    const float sum = block_reduce(softmax.sum, Add{});
    const float log_prob = op.sharpness * (target_logit - softmax.largest) - logf(sum);
    if (thread_index() == 0) *at<float>(op.log_probs, 0, block_index()) = log_prob;
    if (op.entropies.data != nullptr) write_entropy(logits, softmax, sum);
    if (op.weights.data == nullptr) return;

    const float weight = op.sharpness * *at<float>(op.weights, 0, block_index());
    const float share = weight / sum;
    const auto gradient = [&](float logit, int column) {
      return (share * softmax.term(logit) - (column == target ? weight : 0)) * cap().slope(logit);
    };
    // Backwards, since the end of the row is the part most likely to be still in cache.
    BURNISH_UNROLL_BY(4)
    for (int chunk = whole_chunks - 1 - thread_index(); chunk >= 0; chunk -= block_threads()) {
      Chunk x = load_capped(logits + chunk * kChunk);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) x[i] = gradient(x[i], chunk * kChunk + i);
      store_chunk(x, logits + chunk * kChunk);
    }
    if (leftover < op.logits.columns) store(gradient(capped(load(logits + leftover)), leftover), logits + leftover);
  }
};

}  // namespace

void run(const Call& call, const op::CrossEntropy& op) {
  with_type(op.logits.dtype, [&]<typename T>(T) {
    const auto threads = std::min<int64_t>(round_up(ceil_div(op.logits.columns, 4 * kChunk), kLanes),
                                           CrossEntropyKernel<T, false>::kMaxThreads);
    const LaunchShape shape{op.logits.rows, static_cast<int>(threads), kReduceBytes};
    if (op.cap > 0) return launch(call.stream(), shape, CrossEntropyKernel<T, true>{op});
    launch(call.stream(), shape, CrossEntropyKernel<T, false>{op});
  });
}

}  // namespace burnish::gpu
