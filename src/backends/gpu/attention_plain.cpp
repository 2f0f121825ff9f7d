// Attention for any type and head size, with one thread for each head of each token. It is simple rather than fast.
// A wide head has a thread for each half, since the driver reserves a thread's own memory for all that could run.
#include "backends/gpu/attention.h"
#include "backends/gpu/gain.h"

namespace burnish::gpu {
namespace {

constexpr int kPlainThreads = 64;

/// Some columns of one head of one token, in a thread's own memory.
struct HeadSum {
  Chunk chunks[kHalfHead / kChunk];
  int first;
  int size;

  /// sum = kept * sum + factor * values
  template <typename T>
  BURNISH_DEVICE void add(float factor, const T* values, float kept = 1) {
    for (int chunk = 0; chunk < size / kChunk; ++chunk) {
      const Chunk x = load_chunk(values + first + chunk * kChunk);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) chunks[chunk][i] = kept * chunks[chunk][i] + factor * x[i];
    }
  }

  template <typename T>
  BURNISH_DEVICE void write(T* to, float factor = 1) const {
    for (int i = 0; i < size; ++i) store(factor * chunks[i / kChunk][i % kChunk], to + first + i);
  }
};

/// The thread's sample, and the arithmetic on it.
template <typename T>
struct Heads {
  const op::Attention& op;
  Span span;
  int size;
  int group;  ///< Query heads for each key head.
  int own_head;
  int own_column;

  static BURNISH_DEVICE Heads of(const op::Attention& op, int heads) {
    const auto size = static_cast<int>(op.head_size);
    const int halves = ceil_div(size, kHalfHead);
    const int index = block_index() / halves;
    return {op,
            span_in_slot(op.offsets, index / heads, kPlainThreads),
            size,
            static_cast<int>(op.query.columns / op.key.columns),
            index % heads,
            block_index() % halves * kHalfHead};
  }

  BURNISH_DEVICE HeadSum zeros() const { return {.first = own_column, .size = least(kHalfHead, size - own_column)}; }

  BURNISH_DEVICE int position() const { return span.first + thread_index(); }
  BURNISH_DEVICE int first_key() const { return greatest(0, position() - static_cast<int>(op.window) + 1); }
  BURNISH_DEVICE int last_key() const { return position() + Lookahead::of(op.ahead, span).ahead(position()); }
  BURNISH_DEVICE int first_query() const { return position() - Lookahead::of(op.ahead, span).behind(position()); }
  BURNISH_DEVICE T* in(const Tensor& matrix, int position, int head) const {
    return at<T>(matrix, span.sample_start + position, head * size);
  }

  BURNISH_DEVICE float head_dot(const T* a, const T* b) const {
    float sum = 0;
    for (int i = 0; i < size; i += kChunk) sum += dot(load_chunk(a + i), load_chunk(b + i));
    return sum;
  }
  BURNISH_DEVICE float score(int query, int key, int head) const {
    return op.scale * head_dot(in(op.query, query, head), in(op.key, key, head / group));
  }
};

template <typename T>
struct PlainForwardKernel {
  static constexpr int kMaxThreads = kPlainThreads;
  op::Attention op;
  int query_heads;

  BURNISH_DEVICE void operator()() const {
    const auto heads = Heads<T>::of(op, query_heads);
    const int head = heads.own_head;
    const int query = heads.position();
    if (query >= heads.span.length) return;
    HeadSum output = heads.zeros();
    float largest = sink_of(op, head);
    float sum = 1;  // The sink's term. Without one, the first key scales it to zero.
    for (int key = heads.first_key(), last = heads.last_key(); key <= last; ++key) {
      const float score = heads.score(query, key, head);
      const float raised = fmaxf(largest, score);
      const float kept = expf(largest - raised);
      const float term = expf(score - raised);
      output.add(term, heads.in(op.value, key, head / heads.group), kept);
      sum = kept * sum + term;
      largest = raised;
    }
    output.write(heads.in(op.output, query, head), 1 / sum);
    if (heads.own_column == 0) *at<float>(op.log_sum_exp, head, heads.span.sample_start + query) = largest + logf(sum);
  }
};

/// With `ForKeys`, a thread has a key and goes through its queries; otherwise the reverse.
template <typename T, bool ForKeys>
struct PlainBackwardKernel {
  static constexpr int kMaxThreads = kPlainThreads;
  op::AttentionBackward op;
  Tensor dots;
  int own_heads;

  struct Pair {
    float probability;
    float d_score;
  };

  BURNISH_DEVICE Pair pair(const Heads<T>& heads, int query, int key, int head) const {
    const int token = heads.span.sample_start + query;
    const float probability = expf(heads.score(query, key, head) - *at<float>(op.forward.log_sum_exp, head, token));
    const float d_probability =
        heads.head_dot(heads.in(op.d_output, query, head), heads.in(op.forward.value, key, head / heads.group));
    return {probability, op.forward.scale * probability * (d_probability - *at<float>(dots, head, token))};
  }

  BURNISH_DEVICE void operator()() const {
    const auto heads = Heads<T>::of(op.forward, own_heads);
    const int own_head = heads.own_head;
    const int own = heads.position();
    if (own >= heads.span.length) return;
    if constexpr (ForKeys) {
      HeadSum d_key = heads.zeros();
      HeadSum d_value = heads.zeros();
      const int first = heads.first_query();
      for (int head = own_head * heads.group; head < (own_head + 1) * heads.group; ++head) {
        for (int query = first; query < heads.span.length && query - own < op.forward.window; ++query) {
          const Pair p = pair(heads, query, own, head);
          d_key.add(p.d_score, heads.in(op.forward.query, query, head));
          d_value.add(p.probability, heads.in(op.d_output, query, head));
        }
      }
      d_key.write(heads.in(op.d_key, own, own_head));
      d_value.write(heads.in(op.d_value, own, own_head));
    } else {
      HeadSum d_query = heads.zeros();
      for (int key = heads.first_key(), last = heads.last_key(); key <= last; ++key) {
        d_query.add(pair(heads, own, key, own_head).d_score, heads.in(op.forward.key, key, own_head / heads.group));
      }
      d_query.write(heads.in(op.d_query, own, own_head));
    }
  }
};

int64_t blocks_for_head(const op::Attention& op) { return slot_count(op, kPlainThreads) * (is_wide(op) ? 2 : 1); }

}  // namespace

void plain_attention(const Call& call, const op::Attention& op) {
  const int heads = static_cast<int>(op.query_heads());
  with_type(op.query.dtype, [&]<typename T>(T) {
    launch(call.stream(), {blocks_for_head(op) * heads, kPlainThreads}, PlainForwardKernel<T>{op, heads});
  });
}

void plain_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
  const int64_t blocks = blocks_for_head(op.forward);
  const int query_heads = static_cast<int>(op.forward.query_heads());
  const int key_heads = static_cast<int>(op.forward.key_heads());
  with_type(op.d_output.dtype, [&]<typename T>(T) {
    launch(call.stream(), {blocks * query_heads, kPlainThreads}, PlainBackwardKernel<T, false>{op, dots, query_heads});
    launch(call.stream(), {blocks * key_heads, kPlainThreads}, PlainBackwardKernel<T, true>{op, dots, key_heads});
  });
}

}  // namespace burnish::gpu
