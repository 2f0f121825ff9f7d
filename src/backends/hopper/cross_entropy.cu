// A cluster of blocks holds a row of logits in shared memory, so that it is read once and each exponential is taken
// once. A thread touches only the chunks that it fetched. It turns them into their terms of the softmax, relative to
// its own largest logit, and scales those to gradients when the cluster has added up the denominator.
#include <cuda_fp16.h>

#include "backends/gpu/logit_cap.h"
#include "backends/hopper/cross_entropy.h"
#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {
namespace {

constexpr int kRowBlocks = 8;

/// Terms wait in fp16, which is finer than the gradient's bf16. Times 2 to this power, they fill its range.
constexpr int kTermExponent = 15;
constexpr float kTermUnit = 1.0F / (1 << kTermExponent);

/// For some logits, with u = log2(e) * sharpness * (logit - largest).
struct alignas(16) Denominator {
  float largest;
  float sum;       ///< Of 2^u
  float weighted;  ///< The sum of u 2^u

  /// The same logits, measured from a larger one.
  BURNISH_DEVICE Denominator raised_to(float raised, float factor) const {
    const float drop = (largest - raised) * factor;
    const float kept = fast_exp2(drop);
    return {raised, sum * kept, kept == 0 ? 0 : (weighted + drop * sum) * kept};
  }

  BURNISH_DEVICE Denominator with(const Denominator& other, float factor) const {
    const float raised = fmaxf(largest, other.largest);
    const Denominator a = raised_to(raised, factor);
    const Denominator b = other.raised_to(raised, factor);
    return {raised, a.sum + b.sum, a.weighted + b.weighted};
  }

  BURNISH_DEVICE Denominator over_group(float factor) const {
    const Denominator own = raised_to(lane_reduce(largest, Max{}), factor);
    return {own.largest, lane_reduce(own.sum, Add{}), lane_reduce(own.weighted, Add{})};
  }
};

template <bool Caps>
struct LossKernel {
  static constexpr int kThreads = Caps ? 512 : 256;  // The cap's arithmetic needs more groups to hide behind.
  static constexpr int kRowGroups = kRowBlocks * kThreads / kLanes;
  using Pairs = Quad<uint32_t>;

  op::CrossEntropy op;
  int block_chunks;

  BURNISH_DEVICE float factor() const { return op.sharpness * kLog2E; }

  static BURNISH_DEVICE float largest_of(const Pairs* held, int count) {
    float largest = -FLT_MAX;
    BURNISH_UNROLL_BY(4)
    for (int i = thread_index(); i < count; i += kThreads) {
      const Chunk x = unpack(held[i]);
      largest = fmaxf(largest,
                      fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7]))));
    }
    return largest;
  }

  /// Replaces the thread's logits with their terms, times the cap's slope.
  BURNISH_DEVICE Denominator take_terms(Pairs* held, int count) const {
    const LogitCap<Caps> cap{op.cap};
    const float largest = cap(largest_of(held, count));
    float sum = 0;
    float weighted = 0;
    BURNISH_UNROLL_BY(2)
    for (int i = thread_index(); i < count; i += kThreads) {
      Chunk x = cap(unpack(held[i]));
      BURNISH_UNROLL
      for (float& value : x.values) {
        const float below = value - largest;
        const float term = fast_exp2(fmaf(below, factor(), kTermExponent));
        sum += term;
        weighted = fmaf(term, below, weighted);
        value = term * cap.slope(value);
      }
      Quad<__half2> terms;
      BURNISH_UNROLL
      for (int j = 0; j < kChunk / 2; ++j) terms.values[j] = __floats2half2_rn(x[2 * j], x[2 * j + 1]);
      reinterpret_cast<Quad<__half2>&>(held[i]) = terms;
    }
    return {largest, sum * kTermUnit, weighted * kTermUnit * factor()};
  }

  /// Each group tells every block, and then adds up what its own block was told.
  BURNISH_DEVICE Denominator over_cluster(const Denominator& own, Denominator* of_groups) const {
    const Denominator of_group = own.over_group(factor());
    wait_for_cluster();  // Every block has started.
    if (lane_index() < kRowBlocks) {
      Denominator* place = of_groups + block_index() % kRowBlocks * (kThreads / kLanes) + group_index();
      *static_cast<Denominator*>(__cluster_map_shared_rank(place, lane_index())) = of_group;
    }
    arrive_in_cluster();
    wait_for_cluster();
    Denominator total = of_groups[lane_index()];
    BURNISH_UNROLL
    for (int first = kLanes; first < kRowGroups; first += kLanes)
      total = total.with(of_groups[first + lane_index()], factor());
    return total.over_group(factor());
  }

  static BURNISH_DEVICE void write_gradients(const Pairs* held, int count, float scale, BFloat16* to) {
    BURNISH_UNROLL_BY(4)
    for (int i = thread_index(); i < count; i += kThreads) {
      const auto terms = reinterpret_cast<const Quad<__half2>&>(held[i]);
      Chunk x;
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j)
        x[j] = scale * (j % 2 == 0 ? __low2float(terms.values[j / 2]) : __high2float(terms.values[j / 2]));
      store_chunk(x, to + i * kChunk);
    }
  }

  BURNISH_DEVICE void operator()() const {
    auto* of_groups = reinterpret_cast<Denominator*>(shared_memory());
    auto* held = reinterpret_cast<Pairs*>(of_groups + kRowGroups);
    const int row = block_index() / kRowBlocks;
    const int first = block_index() % kRowBlocks * block_chunks;
    const int count = least(block_chunks, static_cast<int>(op.logits.columns) / kChunk - first);
    BFloat16* logits = at<BFloat16>(op.logits, row, first * kChunk);
    arrive_in_cluster();
    for (int i = thread_index(); i < count; i += kThreads) copy_async(held + i, logits + i * kChunk, true);
    commit_copies();
    const int target = *at<int32_t>(op.targets, 0, row) - first * kChunk;
    const bool has_target = target >= 0 && target < count * kChunk && target / kChunk % kThreads == thread_index();
    const float weight = op.weights.data != nullptr ? op.sharpness * *at<float>(op.weights, 0, row) : 0;
    wait_for_copies<0>();

    const LogitCap<Caps> cap{op.cap};
    const float target_logit = has_target ? cap.one_of(unpack(held[target / kChunk]), target % kChunk) : 0;
    const Denominator own = take_terms(held, count);
    const Denominator all = over_cluster(own, of_groups);
    const auto share_of = [&](float logit) { return fast_exp2((logit - all.largest) * factor()) / all.sum; };
    if (op.weights.data != nullptr) write_gradients(held, count, weight * kTermUnit * share_of(own.largest), logits);
    if (!has_target) return;

    const float log_prob = op.sharpness * (target_logit - all.largest) - logf(all.sum);
    *at<float>(op.log_probs, 0, row) = log_prob > 0 ? 0 : log_prob;
    if (op.entropies.data != nullptr)
      *at<float>(op.entropies, 0, row) = logf(all.sum) - all.weighted / all.sum / kLog2E;
    if (op.weights.data != nullptr)
      store(weight * (share_of(target_logit) - 1) * cap.slope(target_logit), logits + target);
  }
};

template <bool Caps>
__global__ void __cluster_dims__(kRowBlocks, 1, 1) __launch_bounds__(LossKernel<Caps>::kThreads)
    loss_entry(const __grid_constant__ LossKernel<Caps> kernel) {
  await_previous_kernel();
  kernel();
}

template <bool Caps>
void launch_loss(const Call& call, const op::CrossEntropy& op) {
  using Kernel = LossKernel<Caps>;
  const auto chunks = static_cast<int>(round_up(ceil_div(op.logits.columns / kChunk, kRowBlocks), 8));  // Whole lines
  const auto bytes = static_cast<int>(Kernel::kRowGroups * sizeof(Denominator) + chunks * sizeof(Quad<uint32_t>));
  launch_entry<loss_entry<Caps>>(call.stream(), {op.logits.rows * kRowBlocks, Kernel::kThreads, bytes},
                                 Kernel{op, chunks});
}

}  // namespace

void cross_entropy(const Call& call, const op::CrossEntropy& op) {
  (op.cap > 0 ? launch_loss<true> : launch_loss<false>)(call, op);
}

}  // namespace burnish::hopper
