// Ops that continue many texts at once, a few tokens in each pass; ops.h states the conventions.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/random.h"
#include "ops/attention_ops.h"
#include "ops/linear_ops.h"
#include "ops/narrow_ops.h"

namespace burnish::op {

/// tokens[i] = the element of `texts` at the flat index places[i]. So a token goes from one pass to the next without
/// visiting the host.
struct GatherTokens {
  static constexpr std::string_view kName = "gather_tokens";

  Tensor texts;   ///< int32, contiguous
  Tensor places;  ///< int32 [tokens], as is `tokens`
  Tensor tokens;

  Results results() const { return {tokens}; }
  Work work() const { return {.bytes = 2 * places.bytes()}; }
};

inline constexpr int64_t kMostFusedTokens = 8;

/// A Linear in bf16, with the AddNorm before it and the Glu after it, for up to kMostFusedTokens tokens. With so few,
/// each of those ops would take longer to start than to run. Whoever uses it runs them instead where it is unsupported.
///   x = what `norm` would give,   y = x weightᵀ + bias + for each adapter, on its outputs, scale * (x aᵀ) bᵀ
///   output = y or, if it `gates`, activation(the first half of y) * the second half
/// A kernel may round a code's value and its scale to bf16 before it multiplies them. It may also read the weight, the
/// bias and the adapters while the op before it is still running, so that op must not write them.
struct FusedLinear {
  static constexpr std::string_view kName = "fused_linear";

  AddNorm norm;   ///< It has no `output`, and may have only an `input`. Its `sum` overlaps no other tensor.
  Tensor weight;  ///< [outputs, inputs]
  std::array<Decode, kMaxAdapters> codes;  ///< Without `weight`: its parts, as in QuantizedProduct.
  Tensor bias;                             ///< Optional.
  std::span<const Adapter> adapters;
  bool gates = false;
  Activation activation = Activation::Silu;
  Tensor output;

  int64_t inputs() const { return norm.input.columns; }
  /// Of y.
  int64_t outputs() const { return gates ? 2 * output.columns : output.columns; }
  Results results() const { return {norm.sum, output}; }
  Work work() const {
    const int64_t adapted = LowRank{adapters}.values();
    Work total{2 * output.rows * (inputs() * outputs() + adapted),
               norm.work().bytes + weight.bytes() + adapted * size_of(DType::F32)};
    for (const Decode& part : codes) total.bytes += part.work().bytes;
    return total;
  }
};

/// Keys and values are cached in pages of so many tokens. A page is one row of the cache, and holds for each key head
/// its keys, [kPageTokens, head size], and then its values.
inline constexpr int kPageTokens = 16;

/// The column at which a page's keys, or values, of one head start.
BURNISH_SHARED constexpr int64_t page_column(int64_t key_head, bool of_values, int64_t head_size) {
  return (2 * key_head + (of_values ? 1 : 0)) * kPageTokens * head_size;
}

/// Token i goes to page places[i] / kPageTokens, as its token places[i] % kPageTokens.
struct AppendToCache {
  static constexpr std::string_view kName = "append_to_cache";

  Tensor key;  ///< [tokens, key heads * head size], as is `value`
  Tensor value;
  Tensor places;  ///< int32 [tokens]
  int64_t head_size = 0;
  Tensor cache;  ///< [pages, kPageTokens * 2 * key heads * head size]

  Results results() const { return {cache}; }
  /// The results count as written whole, but only these tokens are.
  Work work() const { return {.bytes = 4 * key.bytes() - cache.bytes()}; }
};

/// What a Rope with a `cache` does last.
inline AppendToCache appending_of(const Rope& rope) {
  const Tensor key = rope.output.slice_columns(rope.query_heads * rope.head_size(), rope.value.columns);
  return {key, rope.value, rope.places, rope.head_size(), rope.cache};
}

/// Which pages hold each sample of a flat batch. All are int32 vectors. A kernel may read them while the op before it
/// is still running, so that op must not write them.
struct PageTable {
  Tensor offsets;  ///< [samples + 1], rising from 0 to the batch's tokens
  Tensor earlier;  ///< [samples]: each sample's tokens before those of the batch
  Tensor starts;   ///< [samples]: where its pages start in `pages`
  Tensor pages;    ///< Position p of sample s lies in page pages[starts[s] + p / kPageTokens].
};

/// As Attention, for the last tokens of samples whose keys and values are in the cache, these tokens' included. What
/// follows a sample's last token in its page is not read.
struct PagedAttention {
  static constexpr std::string_view kName = "paged_attention";

  Tensor query;  ///< [tokens, query heads * head size], as is `output`
  Tensor cache;
  PageTable table;
  int64_t head_size = 0;
  int64_t window = 0;
  float scale = 1;
  Tensor sinks;
  Tensor output;
  int64_t mean_length = 1;  ///< Of the samples, for `work` alone.
  /// Optional, as in Attention. It reaches only tokens of this batch, and may be read as early as the table.
  Tensor ahead;

  int64_t samples() const { return table.earlier.columns; }
  int64_t query_heads() const { return query.columns / head_size; }
  int64_t key_heads() const { return cache.columns / page_column(1, false, head_size); }
  int64_t group() const { return query_heads() / key_heads(); }
  Results results() const { return {output}; }
  Work work() const {
    const int64_t seen = std::min(window, mean_length);
    return {4 * query.size() * seen,
            query.bytes() + samples() * seen * cache.columns / kPageTokens * size_of(cache.dtype)};
  }
};

/// How the next token of one text is chosen.
struct Draw {
  uint64_t key = 0;
  int32_t text = 0;    ///< Its row of `texts`.
  int32_t length = 0;  ///< Its tokens so far.
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  int32_t unused = 0;

  BURNISH_SHARED bool is_greedy() const { return temperature == 0; }
  /// What the scores are multiplied by. It stays finite.
  BURNISH_SHARED float sharpness() const { return is_greedy() ? 1 : 1 / fmaxf(temperature, 1e-20F); }
  BURNISH_SHARED float penalised(float score) const {
    return score < 0 ? score * repetition_penalty : score / repetition_penalty;
  }
  /// In (0, 1), and finest near 0, where unlikely tokens get their chance.
  BURNISH_SHARED float uniform(int token) const {
    return fminf((static_cast<float>(static_cast<uint32_t>(random_bits(key, token) >> 32)) + 0.5F) * 0x1p-32F,
                 1 - 0x1p-24F);
  }
  /// Gumbel's distribution.
  BURNISH_SHARED float noise(int token) const { return -logf(-log1pf(-uniform(token))); }
};

inline constexpr int kDrawWords = sizeof(Draw) / sizeof(int32_t);

/// Chooses a token for each row, and appends it to that row's text.
///   score = the logit, capped as in CrossEntropy, and then penalised if the text has the token
///   p = softmax(sharpness * score)
/// A greedy draw takes the first token with the largest score. Any other keeps the `top_k` largest, of those the fewest
/// that have `top_p` of their probability, and of those the ones with at least `min_p` of the largest's. Equal scores
/// stay or go together. It takes the kept token with the largest sharpness * score + noise, which comes as often as its
/// probability says. Unlike a walk along summed probabilities, that seldom changes with the last bits of the logits.
struct ChooseTokens {
  static constexpr std::string_view kName = "choose_tokens";

  Tensor logits;  ///< [rows, vocabulary]
  float cap = 0;
  Tensor draws;      ///< int32 [rows, kDrawWords]: a Draw in each row
  Tensor texts;      ///< int32
  Tensor log_probs;  ///< fp32 [rows]: log p of the token, before any filter. Not finite if a logit is NaN or +infinity.
  Tensor tokens;     ///< int32 [rows], always in the vocabulary

  Results results() const { return {texts, log_probs, tokens}; }
  Work work() const { return {.bytes = logits.bytes() - texts.bytes()}; }
};

}  // namespace burnish::op
