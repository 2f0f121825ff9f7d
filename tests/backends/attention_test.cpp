#include <algorithm>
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
  int turned = 0;  ///< So many of a query's values have a RoPE, which backward takes.
  bool has_norm = false;
  std::vector<ImageTokens> images{};
};

AttentionCase with_images(AttentionCase c, std::vector<ImageTokens> images) {
  c.images = std::move(images);
  return c;
}

AttentionCase tower_case(int64_t head_size, int64_t heads, int32_t patches) {
  return with_images({head_size, heads, heads, {patches}, op::kNoWindow, 1.5F}, {{0, patches}});
}

/// Runs forward and backward, and returns the latter.
op::AttentionBackward run_attention(Operands& o, const AttentionCase& c) {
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
                                .sinks = c.sinks ? o.random_fp32(1, c.query_heads, 3) : Tensor{},
                                .ahead = o.ahead(tokens, c.images)};
  o.run(attention);
  op::AttentionBackward backward{attention,
                                 o.random(tokens, query_width),
                                 o.nans(tokens, query_width),
                                 o.nans(tokens, key_width),
                                 o.nans(tokens, key_width),
                                 c.sinks && c.query_heads == 8 ? o.random_fp32(1, 8) : Tensor{}};
  if (c.turned > 0) {
    const op::RmsNorm norm = c.has_norm ? op::RmsNorm{o.random_fp32(1, c.head_size, 0.3F), 1, 1e-6F} : op::RmsNorm{};
    backward.rope = {.input = o.random(tokens, query_width),
                     .positions = o.random_integers(tokens, 0, 49),
                     .rotations = o.random_fp32(50, c.turned),
                     .query_heads = c.query_heads,
                     .query_norm = norm,
                     .key_norm = norm,
                     .unrotated = c.head_size - c.turned};
  }
  o.run(backward);
  return backward;
}

std::string label_of(const AttentionCase& c) {
  return fmt::format("head size {}, {} samples, {} images, window {}", c.head_size, c.lengths.size(), c.images.size(),
                     c.window);
}

std::vector<AttentionCase> attention_cases(bool is_fast) {
  std::vector<AttentionCase> cases = {
      {16, 3, 1, {5, 3, 7}},
      {96, 2, 2, {33, 1}, 4},
      {64, 4, 2, {1, 3, 33, 65}},
      {64, 1, 1, {200}, 70, 2},
      {128, 2, 1, {130, 2}},
      {128, 1, 1, {3, 150}, 17},
      {256, 2, 1, {65, 3}},
      {256, 1, 1, {100}, 33},
      {16, 8, 2, {9, 3}, 4, 1, true},
      {64, 8, 1, {35, 2}, 20, 1, true},
      {48, 2, 1, {70}, 9, 1, true},
      {160, 2, 2, {35}},
      {512, 2, 1, {34, 3}},
      {272, 1, 1, {135}, 40, 1, true},
      {72, 2, 1, {9}},
  };
  if (is_fast) {
    for (const int64_t size : {64, 96, 128, 256}) {
      cases.push_back({size, 4, 2, {128, 700, 1, 64, 257}});
      cases.push_back({size, 3, 1, {127, 900}, 256, 1.5F, size <= 96});
      cases.push_back({size, 2, 2, std::vector<int32_t>(150, 3), 2});
      if (size != 96) cases.push_back({size, 32, 8, {140, 130, 135, 125}});  // A long pass, for the sm_90 kernel.
    }
    cases.push_back({512, 2, 2, {128, 330, 1, 64}, op::kNoWindow, 2});
    cases.push_back({400, 2, 1, {127, 400}, 200, 1.5F, true});
    cases.push_back({512, 16, 1, {70, 3}});
    cases.push_back({512, 32, 2, std::vector<int32_t>(107, 5)});  // A long pass.
  }
  return cases;
}

TEST_P(BackendSuite, Attention) {
  for (const AttentionCase& c : attention_cases(is_fast()))
    expect_matches(label_of(c), [&](Operands& o) { run_attention(o, c); });
}

// Images start and end samples, follow each other directly, cross spans and steps, and are longer than the window.
TEST_P(BackendSuite, AttentionThatLooksAhead) {
  std::vector<AttentionCase> cases = {
      tower_case(72, 2, 35), tower_case(40, 1, 130),
      with_images({64, 2, 1, {3, 140}, 20, 1.5F, true}, {{0, 3}, {5, 2}, {30, 45}, {75, 9}, {120, 23}}),
      with_images({256, 2, 1, {70}, op::kNoWindow, 1.5F}, {{12, 6}, {28, 39}}),
      with_images({272, 1, 1, {2, 12}, 3, 1.5F}, {{5, 6}})};
  if (is_fast()) {
    for (const int64_t size : {64, 72, 80}) cases.push_back(tower_case(size, 2, size == 72 ? 700 : 256));
    for (const int64_t size : {128, 256, 512}) {
      const int64_t window = size == 256 ? 100 : op::kNoWindow;
      cases.push_back(with_images({size, 2, 1, {600, 1, 70}, window, 1.5F}, {{4, 256}, {262, 256}, {601, 64}}));
    }
  }
  for (const AttentionCase& c : cases) expect_matches(label_of(c), [&](Operands& o) { run_attention(o, c); });
}

TEST_P(BackendSuite, ATowersHeadsRunOnTheMatrixCores) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  Operands o(backend(), DType::BF16);
  const auto kernel_for = [&](int64_t size, const Tensor& ahead) {
    return backend().kernel_name(op::Attention{.query = o.nans(2, size), .head_size = size, .ahead = ahead});
  };
  if (const std::string_view causal = kernel_for(64, {}); causal == "its kernel" || causal == "the plain kernel")
    GTEST_SKIP() << "it uses none";
  for (const int64_t size : {64, 72, 80}) EXPECT_EQ(kernel_for(size, o.ahead(2, {{0, 2}})), "the matrix-core kernel");
}

// The planner rehearses a pass with images, and a real one may have none.
TEST_P(BackendSuite, TheWorkspaceForLookingAheadAlsoHoldsCausalAttention) {
  Operands o(backend(), types().back());
  for (const int64_t size : {256, 512}) {
    const op::AttentionBackward causal{.forward = {.query = o.nans(2, 2 * size),
                                                   .key = o.nans(2, size),
                                                   .offsets = o.integers({0, 2}),
                                                   .head_size = size,
                                                   .window = op::kNoWindow,
                                                   .log_sum_exp = o.nans_fp32(2, 2)},
                                       .kept_scores = 8192};
    op::AttentionBackward looking = causal;
    looking.forward.ahead = o.ahead(2, {{0, 2}});
    EXPECT_GE(backend().workspace(looking), backend().workspace(causal)) << size;
  }
}

std::vector<AttentionCase> turning_cases() {
  return {{.head_size = 64, .query_heads = 2, .key_heads = 1, .lengths = {3, 70}, .turned = 64},
          {.head_size = 128, .query_heads = 2, .key_heads = 2, .lengths = {130, 2}, .turned = 128, .has_norm = true},
          {.head_size = 64, .query_heads = 1, .key_heads = 1, .lengths = {9}, .turned = 64, .has_norm = true},
          {.head_size = 64, .query_heads = 1, .key_heads = 1, .lengths = {5}, .turned = 32, .has_norm = true}};
}

TEST_P(BackendSuite, AttentionThatTurnsItsQueriesBack) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  for (const AttentionCase& c : turning_cases())
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, [&](Operands& o) { run_attention(o, c); }), "")
        << label_of(c);
}

TEST_P(BackendSuite, KeepingAttentionsScoresChangesNoBit) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  std::vector<AttentionCase> cases = {{64, 2, 1, {3, 200}},  {96, 1, 1, {130, 5}, 66},
                                      {256, 1, 1, {70}, 17}, {48, 1, 1, {140}, 9},
                                      {288, 1, 1, {70}, 17}, with_images({48, 1, 1, {70}, 9}, {{60, 8}})};
  if (is_fast()) {
    for (const AttentionCase& c : attention_cases(true)) cases.push_back(c);
    for (const AttentionCase& c : turning_cases()) cases.push_back(c);
    for (const int64_t size : {64, 128, 256}) cases.push_back({size, 16, 8, {1000, 2048, 77, 1500, 1985, 640}});
    cases.push_back({512, 8, 2, {1000, 77, 1100}});
    cases.push_back({400, 2, 2, {127, 400, 65}, 130});
  }
  for (const AttentionCase& c : cases) {
    Operands o(backend(), DType::BF16);
    const op::AttentionBackward without = run_attention(o, c);
    op::AttentionBackward keeping = without;
    keeping.longest_sample = std::ranges::max(c.lengths);
    keeping.kept_scores = (without.d_query.rows + 64 * std::ssize(c.lengths)) * (keeping.longest_sample / 2 + 128);
    if (&c == &cases.front() && backend().workspace(keeping) == backend().workspace(without))
      GTEST_SKIP() << "it never keeps them";
    const auto gradients = {&op::AttentionBackward::d_query, &op::AttentionBackward::d_key,
                            &op::AttentionBackward::d_value};
    for (const auto gradient : gradients)
      keeping.*gradient = o.nans((without.*gradient).rows, (without.*gradient).columns);
    o.run(keeping);
    for (const auto gradient : gradients)
      EXPECT_TRUE(o.read(keeping.*gradient) == o.read(without.*gradient)) << label_of(c);
  }
}

}  // namespace
}  // namespace burnish
