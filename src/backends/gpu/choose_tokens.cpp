// One block for each row of logits. Nothing is sorted: a filter's threshold is found by bisection, with one sweep over
// the row for each probe. The draws are read on the device, so one recorded step serves any settings.
#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {
namespace {

struct GatherTokensKernel {
  static constexpr int kMaxThreads = 256;
  op::GatherTokens op;

  BURNISH_DEVICE void operator()() const {
    const int64_t i = global_thread_index();
    if (i < op.tokens.columns) *at<int32_t>(op.tokens, 0, i) = *at<int32_t>(op.texts, 0, *at<int32_t>(op.places, 0, i));
  }
};

/// The first token with the largest value.
struct Leader {
  float value = -INFINITY;
  int token = 0;

  BURNISH_DEVICE void offer(float other, int its_token) {
    if (other > value) *this = {other, its_token};
  }
  /// Of the whole block. fp32 holds any token exactly.
  BURNISH_DEVICE Leader overall() const {
    const float largest = block_reduce(value, Max{}, -INFINITY);
    const float first = block_reduce(value == largest ? -static_cast<float>(token) : -INFINITY, Max{}, -INFINITY);
    return {largest, static_cast<int>(-first)};
  }
};

/// One row's scores.
template <typename T>
struct Scores {
  const T* logits;
  int count;
  float cap;
  const op::Draw& draw;
  const uint8_t* is_in_text;  ///< Null without a penalty.

  BURNISH_DEVICE float adjusted(float logit, int token) const {
    const float score = cap > 0 ? cap * tanhf(logit / cap) : logit;
    return is_in_text != nullptr && is_in_text[token] != 0 ? draw.penalised(score) : score;
  }
  BURNISH_DEVICE float of(int token) const { return adjusted(load(logits + token), token); }

  /// Calls visit(score, token) for this thread's tokens, in rising order.
  template <typename Visit>
  BURNISH_DEVICE void sweep(Visit visit) const {
    const int whole = cap > 0 || is_in_text != nullptr ? 0 : count / kChunk * kChunk;
    BURNISH_UNROLL_BY(2)
    for (int first = thread_index() * kChunk; first < whole; first += block_threads() * kChunk) {
      const Chunk chunk = load_chunk(logits + first);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) visit(chunk[i], first + i);
    }
    for (int token = whole + thread_index(); token < count; token += block_threads()) visit(of(token), token);
  }
};

/// What a token counts for: exp(sharpness * (score - largest)), which is 1 if the sharpness is 0.
struct Weigher {
  float largest;
  float sharpness;

  BURNISH_DEVICE float operator()(float score) const { return fast_exp2((score - largest) * (sharpness * kLog2E)); }
};

template <typename T>
struct ChooseTokensKernel {
  static constexpr int kMaxThreads = 1024;
  op::ChooseTokens op;
  uint8_t* marks;  ///< [rows, vocabulary]

  BURNISH_DEVICE const uint8_t* mark_text(const op::Draw& draw) const {
    uint8_t* own = marks + block_index() * op.logits.columns;
    for (int token = thread_index(); token < op.logits.columns; token += block_threads()) own[token] = 0;
    barrier();
    for (int i = thread_index(); i < draw.length; i += block_threads()) own[*at<int32_t>(op.texts, draw.text, i)] = 1;
    barrier();
    return own;
  }

  static BURNISH_DEVICE float weight_from(const Scores<T>& scores, float low, Weigher weigh) {
    float sum = 0;
    scores.sweep([&](float score, int /*token*/) { sum += score < low ? 0 : weigh(score); });
    return block_reduce(sum, Add{});
  }

  /// The highest score, from `low` up, that has the `wanted` weight together with those above it. Both ends move to
  /// scores that occur, so a row in bf16 takes about ten probes.
  static BURNISH_DEVICE float threshold(const Scores<T>& scores, float low, Weigher weigh, float wanted) {
    for (float high = weigh.largest; low < high;) {
      const float half = low / 2 + high / 2;
      const float probe = half > low ? half : high;
      float sum = 0;
      float above = high;
      float below = -INFINITY;
      scores.sweep([&](float score, int /*token*/) {
        sum += score < probe ? 0 : weigh(score);
        above = score < probe ? above : fminf(above, score);
        below = score < probe ? fmaxf(below, score) : below;
      });
      if (block_reduce(sum, Add{}) >= wanted) {
        low = -block_reduce(-above, Max{}, -INFINITY);
      } else {
        high = block_reduce(below, Max{}, -INFINITY);
      }
    }
    return low;
  }

  static BURNISH_DEVICE int race(const Scores<T>& scores, Weigher weigh, float total, int likeliest) {
    const op::Draw& draw = scores.draw;
    float low = -FLT_MAX;
    for (int filter = 0; filter < 2; ++filter) {  // A loop keeps the code small.
      const bool counts = filter == 0;
      if (counts ? draw.top_k == 0 : draw.top_p == 1) continue;
      if (!counts && draw.top_k > 0) total = weight_from(scores, low, weigh);
      low = threshold(scores, low, {weigh.largest, counts ? 0 : weigh.sharpness},
                      counts ? static_cast<float>(draw.top_k) : draw.top_p * total);
    }
    const float least_log = logf(draw.min_p);
    // The noise is below -log(uniform), so nearly all tokens are seen to lose without taking its logarithms.
    float to_beat = draw.noise(likeliest);
    Leader leader;
    scores.sweep([&](float score, int token) {
      const float log_weight = (score - weigh.largest) * weigh.sharpness;
      if (score < low || log_weight < least_log) return;
      if (draw.uniform(token) > 2 * fast_exp2((log_weight - to_beat) * kLog2E)) return;
      leader.offer(log_weight + draw.noise(token), token);
      to_beat = fmaxf(to_beat, leader.value);
    });
    return leader.overall().token;
  }

  BURNISH_DEVICE void operator()() const {
    const int row = block_index();
    const op::Draw draw = *reinterpret_cast<const op::Draw*>(at<int32_t>(op.draws, row));
    const Scores<T> scores{at<T>(op.logits, row), static_cast<int>(op.logits.columns), op.cap, draw,
                           draw.repetition_penalty == 1 ? nullptr : mark_text(draw)};
    Leader likeliest;
    scores.sweep([&](float score, int token) { likeliest.offer(score, token); });
    likeliest = likeliest.overall();
    const Weigher weigh{likeliest.value, draw.sharpness()};
    const float total = weight_from(scores, -INFINITY, weigh);
    const bool is_finite = total < INFINITY;
    const int token = draw.is_greedy() || !is_finite ? likeliest.token : race(scores, weigh, total, likeliest.token);
    if (thread_index() > 0) return;
    *at<int32_t>(op.tokens, 0, row) = *at<int32_t>(op.texts, draw.text, draw.length) = token;
    *at<float>(op.log_probs, 0, row) = (scores.of(token) - weigh.largest) * weigh.sharpness - logf(total);
  }
};

}  // namespace

void run(const Call& call, const op::GatherTokens& op) {
  launch_over(call.stream(), op.tokens.columns, GatherTokensKernel{op});
}

void run(const Call& call, const op::ChooseTokens& op) {
  with_type(op.logits.dtype, [&]<typename T>(T) {
    using Kernel = ChooseTokensKernel<T>;
    const auto threads = std::min<int64_t>(round_up(ceil_div(op.logits.columns, 4 * kChunk), 64), Kernel::kMaxThreads);
    launch(call.stream(), {op.logits.rows, static_cast<int>(threads), kReduceBytes},
           Kernel{op, reinterpret_cast<uint8_t*>(call.workspace)});
  });
}

}  // namespace burnish::gpu
