#include <cmath>

#include <fmt/core.h>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

struct AttentionCase {
  int64_t head_size;
  int64_t query_heads;
  int64_t key_heads;
  std::vector<int32_t> lengths;
  int64_t window = op::kNoWindow;
  float deviation = 1;  ///< Of queries and keys. Larger values make the softmax sharp.
  bool sinks = false;
};

void run_attention(Operands& o, const AttentionCase& c) {
  std::vector<int32_t> offsets = {0};
  for (const int32_t length : c.lengths) offsets.push_back(offsets.back() + length);
  const int64_t tokens = offsets.back();
  const int64_t query_width = c.query_heads * c.head_size;
  const int64_t key_width = c.key_heads * c.head_size;
  const Tensor query_key = o.random(tokens, query_width + key_width, c.deviation);
  const op::Attention attention{.query = query_key.slice_columns(0, query_width),
                                .key = query_key.slice_columns(query_width, key_width),
                                .value = o.random(tokens, key_width),
                                .offsets = o.integers(offsets),
                                .head_size = c.head_size,
                                .window = c.window,
                                .scale = 0.9F / std::sqrt(static_cast<float>(c.head_size)),
                                .output = o.nans(tokens, query_width),
                                .log_sum_exp = o.nans_fp32(c.query_heads, tokens),
                                .sinks = c.sinks ? o.random_fp32(1, c.query_heads, 3) : Tensor{}};
  o.run(attention);
  o.run(op::AttentionBackward{attention, o.random(tokens, query_width), o.nans(tokens, query_width),
                              o.nans(tokens, key_width), o.nans(tokens, key_width),
                              c.sinks && c.query_heads == 8 ? o.random_fp32(1, 8) : Tensor{}});
}

TEST_P(BackendSuite, Attention) {
  std::vector<AttentionCase> cases = {
      {16, 3, 1, {5, 3, 7}},          {96, 2, 2, {33, 1}, 4},
      {64, 4, 2, {1, 3, 33, 65}},     {64, 1, 1, {200}, 70, 2},
      {128, 2, 1, {130, 2}},          {128, 1, 1, {3, 150}, 17},
      {256, 2, 1, {65, 3}},           {256, 1, 1, {100}, 33},
      {16, 8, 2, {9, 3}, 4, 1, true}, {64, 8, 1, {35, 2}, 20, 1, true},
      {48, 2, 1, {70}, 9, 1, true},   {160, 2, 2, {35}},
  };
  if (is_fast()) {
    for (const int64_t size : {64, 96, 128, 256}) {
      cases.push_back({size, 4, 2, {128, 700, 1, 64, 257}});
      cases.push_back({size, 3, 1, {127, 900}, 256, 1.5F, size <= 96});
      cases.push_back({size, 2, 2, std::vector<int32_t>(150, 3), 2});
    }
  }
  for (const AttentionCase& c : cases) {
    expect_matches(fmt::format("head size {}, {} samples, window {}", c.head_size, c.lengths.size(), c.window),
                   [&](Operands& o) { run_attention(o, c); });
  }
}

// Here `lengths` are those of the new tokens and of all.
TEST_P(BackendSuite, CachedAttention) {
  std::vector<AttentionCase> cases = {
      {16, 3, 1, {1, 1}},         {96, 2, 2, {3, 40}, 7},         {64, 4, 2, {1, 150}, op::kNoWindow, 2},
      {256, 2, 1, {1, 140}, 130}, {48, 4, 1, {5, 5}, 3, 1, true}, {64, 2, 1, {1, 33}, 20, 1, true}};
  if (is_fast()) cases.push_back({128, 8, 2, {70, 3000}, 2500, 1.5F, true});
  for (const AttentionCase& c : cases) {
    expect_matches(fmt::format("head size {}, window {}", c.head_size, c.window), [&](Operands& o) {
      const int64_t key_width = c.key_heads * c.head_size;
      const Tensor cache = o.random(c.lengths[1], 2 * key_width, c.deviation);
      o.run(op::CachedAttention{.query = o.random(c.lengths[0], c.query_heads * c.head_size, c.deviation),
                                .key = cache.slice_columns(0, key_width),
                                .value = cache.slice_columns(key_width, key_width),
                                .head_size = c.head_size,
                                .window = c.window,
                                .scale = 0.9F / std::sqrt(static_cast<float>(c.head_size)),
                                .output = o.nans(c.lengths[0], c.query_heads * c.head_size),
                                .sinks = c.sinks ? o.random_fp32(1, c.query_heads, 3) : Tensor{}});
    });
  }
}

}  // namespace
}  // namespace burnish
