#include <bit>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "backends/backend_suite.h"
#include "core/arithmetic.h"

namespace burnish {
namespace {

using op::kPageTokens;

struct PagedCase {
  int64_t head_size = 0;
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  std::vector<std::pair<int32_t, int32_t>> samples;  ///< Each has so many earlier tokens, and so many new ones.
  int64_t window = op::kNoWindow;
  bool sinks = false;
  std::vector<ImageTokens> images{};  ///< Among the new tokens.
};

/// The pages lie in falling order, and what no token has written is NaN.
void run_paged(Operands& o, const PagedCase& c) {
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> earlier;
  std::vector<int32_t> starts;
  int32_t count = 0;
  for (const auto& [before, added] : c.samples) {
    offsets.push_back(offsets.back() + added);
    earlier.push_back(before);
    starts.push_back(std::exchange(count, count + ceil_div(before + added, kPageTokens)));
  }
  std::vector<int32_t> pages(count);
  std::iota(pages.rbegin(), pages.rend(), 0);
  const int64_t size = c.head_size;
  const Tensor cache = o.random(count, op::page_column(c.key_heads, false, size), 1.5F);
  for (size_t i = 0; i < c.samples.size(); ++i) {
    const int32_t last = c.samples[i].first + c.samples[i].second - 1;
    const int64_t unused = (kPageTokens - 1 - last % kPageTokens) * size;
    for (int64_t part = 1; part <= 2 * c.key_heads && unused > 0; ++part) {
      o.write(std::vector<float>(unused, NAN), cache.slice_rows(pages[starts[i] + last / kPageTokens], 1)
                                                   .slice_columns(part * kPageTokens * size - unused, unused));
    }
  }
  o.run(op::PagedAttention{.query = o.random(offsets.back(), c.query_heads * size, 1.5F),
                           .cache = cache,
                           .table = {o.integers(offsets), o.integers(earlier), o.integers(starts), o.integers(pages)},
                           .head_size = size,
                           .window = c.window,
                           .scale = 0.9F / std::sqrt(static_cast<float>(size)),
                           .sinks = c.sinks ? o.random_fp32(1, c.query_heads, 3) : Tensor{},
                           .output = o.nans(offsets.back(), c.query_heads * size),
                           .ahead = o.ahead(offsets.back(), c.images)});
}

TEST_P(BackendSuite, PagedAttention) {
  std::vector<PagedCase> cases = {
      {16, 3, 1, {{0, 1}, {16, 2}}},      {64, 4, 2, {{70, 1}, {0, 1}, {15, 1}}, op::kNoWindow, true},
      {96, 3, 1, {{40, 1}, {3, 30}}, 21}, {64, 2, 2, {{5, 18}}, 3, true},
      {256, 2, 1, {{37, 1}}, 20},         {512, 2, 1, {{17, 2}}}};
  if (is_fast()) {
    cases.push_back({128, 8, 2, {{2930, 70}, {100, 1}, {0, 33}}, 2500, true});
    cases.push_back({128, 8, 2, {{1500, 1}}});
    cases.push_back({256, 20, 1, {{50, 1}, {33, 1}}});
    cases.push_back({64, 8, 8, std::vector<std::pair<int32_t, int32_t>>(150, {34, 1})});
  }
  for (const PagedCase& c : cases)
    expect_matches(fmt::format("head size {}, window {}", c.head_size, c.window),
                   [&](Operands& o) { run_paged(o, c); });
}

// With 64 query heads for a key head, a span of the CPU's has one token, and with 4 it has 16, as has a GPU's.
TEST_P(BackendSuite, PagedAttentionThatLooksAhead) {
  std::vector<PagedCase> cases = {{64, 4, 1, {{9, 1}, {13, 27}}, 6, true, {{2, 3}, {5, 22}}},
                                  {256, 2, 1, {{14, 5}}, op::kNoWindow, false, {{0, 5}}},
                                  {8, 64, 1, {{15, 2}}, op::kNoWindow, false, {{0, 2}}}};
  if (is_fast()) {
    for (const int64_t size : {128, 256, 512})
      cases.push_back({size, 4, 2, {{100, 300}, {7, 1}, {0, 70}}, 2 * size - 150, false, {{3, 256}, {303, 68}}});
  }
  for (const PagedCase& c : cases)
    expect_matches(fmt::format("head size {}", c.head_size), [&](Operands& o) { run_paged(o, c); });
}

TEST_P(BackendSuite, AppendToCacheAndGatherTokens) {
  expect_matches("three tokens", [](Operands& o) {
    const Tensor both = o.random(3, 96);
    o.run(op::AppendToCache{both.slice_columns(0, 48), both.slice_columns(48, 48), o.integers({15, 32, 17}), 24,
                            o.random(3, op::page_column(2, false, 24))});
    o.run(op::GatherTokens{o.random_integers(40, 0, 1000).reshape(4, 10), o.integers({39, 0, 11}),
                           o.integers({0, 0, 0})});
  });
}

TEST_P(BackendSuite, RopeAppendsToTheCache) {
  for (const int64_t size : {48, 128}) {
    expect_matches(fmt::format("heads of {}", size), [&](Operands& o) {
      const Tensor heads = o.random(3, 7 * size);
      const auto norm = [&] { return size == 128 ? op::RmsNorm{o.random_fp32(1, size), 1, 1e-6F} : op::RmsNorm{}; };
      o.run(op::Rope{.input = heads.slice_columns(0, 5 * size),
                     .positions = o.integers({4, 0, 2}),
                     .rotations = o.random_fp32(5, size),
                     .query_heads = 3,
                     .query_norm = norm(),
                     .key_norm = norm(),
                     .output = size == 128 ? o.nans(3, 5 * size) : heads.slice_columns(0, 5 * size),
                     .value = heads.slice_columns(5 * size, 2 * size),
                     .places = o.integers({15, 32, 17}),
                     .cache = o.random(3, op::page_column(2, false, size))});
    });
  }
}

struct FusedCase {
  int64_t tokens = 1;
  int64_t inputs = 64;
  std::vector<int64_t> outputs;  ///< Of each projection, as are the ranks.
  std::vector<int64_t> ranks{};  ///< 0 for no adapter.
  bool has_gain = false;
  bool adds = false;
  bool gates = false;
};

op::FusedLinear fused_of(Operands& o, const FusedCase& c, bool is_coded) {
  op::FusedLinear fused{.norm = {o.random(c.tokens, c.inputs, 0.1F)}, .gates = c.gates};
  if (c.has_gain) fused.norm.norm = {o.random_fp32(1, c.inputs, 0.05F), 0.1F, 1e-3F};
  if (c.adds) {
    fused.norm.addend = o.random(c.tokens, c.inputs, 0.1F);
    fused.norm.sum = o.nans(c.tokens, c.inputs);
    if (c.tokens > 1) fused.norm.scale = o.fp32(1, {0.7F});
  }
  std::vector<op::Adapter> adapters;
  int64_t outputs = 0;
  for (size_t i = 0; i < c.outputs.size(); outputs += c.outputs[i++]) {
    if (i < c.ranks.size() && c.ranks[i] > 0) {
      adapters.push_back({.a = o.random_fp32(c.ranks[i], c.inputs, 0.3F),
                          .b = o.random_fp32(c.outputs[i], c.ranks[i]),
                          .first_output = outputs,
                          .scale = 0.5F + static_cast<float>(i)});
    }
    if (!is_coded) continue;
    fused.codes[i] = o.random_codes({4, i == 2 ? 128 : 64, i != 1}, c.outputs[i] * c.inputs);
    fused.codes[i].output = {.rows = c.outputs[i], .columns = c.inputs};
  }
  fused.adapters = o.keep(std::move(adapters));
  if (!is_coded) fused.weight = o.random(outputs, c.inputs);
  if (c.tokens > 1) fused.bias = o.random(1, outputs);
  if (c.tokens > 2) fused.activation = op::Activation::GeluTanh;
  fused.output = o.nans(c.tokens, c.gates ? outputs / 2 : outputs);
  return fused;
}

TEST_P(BackendSuite, FusedLinear) {
  std::vector<FusedCase> cases = {{1, 64, {5}},
                                  {2, 320, {40, 16, 18}, {3, 0, 20}, true, true},
                                  {8, 128, {72, 72}, {16, 16}, true, false, true},
                                  {7, 64, {210}, {}, false, true},
                                  {1, 4160, {16, 16}, {0, 2}, true, true, true}};
  if (is_fast()) {
    cases.push_back({1, 1024, {3072, 3072}, {}, true, true, true});
    cases.push_back({2, 12288, {1000}, {200}});
    cases.push_back({8, 1088, {7000, 64, 64, 8}, {8, 8, 8, 8}, true, true});
    cases.push_back({1, 128, {40001}});
  }
  Operands probe(backend(), DType::BF16);
  if (const std::string needed = backend().unsupported_reason(fused_of(probe, cases[0], false)); !needed.empty())
    GTEST_SKIP() << needed;
  for (const FusedCase& c : cases) {
    for (const bool is_coded : {false, true}) {
      // Only 12 KiB of input fit every GPU. Where more do not, a model runs the separate ops.
      const bool may_not_fit = c.tokens * c.inputs > 6144;
      if (may_not_fit && backend().unsupported_reason(fused_of(probe, c, is_coded)).ends_with("shared memory"))
        continue;
      EXPECT_EQ(compare_with_reference(backend(), DType::BF16, [&](Operands& o) { o.run(fused_of(o, c, is_coded)); }),
                "")
          << c.tokens << " tokens of " << c.inputs << (is_coded ? ", in four bits" : "");
    }
  }
}

/// Each row has a text of its own, which starts as `text`.
op::ChooseTokens choice_of(Operands& o, const Tensor& logits, std::vector<op::Draw> draws,
                           const std::vector<int32_t>& text = {}) {
  std::vector<int32_t> words;
  std::vector<int32_t> texts;
  for (int32_t row = 0; row < logits.rows; ++row) {
    op::Draw draw = draws[row % draws.size()];
    draw.key = random_bits(7, row);
    draw.text = static_cast<int32_t>(logits.rows) - 1 - row;
    draw.length = static_cast<int32_t>(text.size());
    std::ranges::copy(std::bit_cast<std::array<int32_t, op::kDrawWords>>(draw), std::back_inserter(words));
    texts.insert(texts.end(), text.begin(), text.end());
    texts.push_back(-1);
  }
  return {.logits = logits,
          .draws = o.integers(words).reshape(logits.rows, op::kDrawWords),
          .texts = o.integers(texts).reshape(logits.rows, std::ssize(text) + 1),
          .log_probs = o.nans_fp32(1, logits.rows),
          .tokens = o.integers(std::vector<int32_t>(logits.rows, -1))};
}

TEST_P(BackendSuite, ChooseTokens) {
  const std::vector<op::Draw> draws = {{},
                                       {.repetition_penalty = 1.5F},
                                       {.temperature = 1},
                                       {.temperature = 3, .top_k = 5},
                                       {.temperature = 2, .top_p = 0.3F, .repetition_penalty = 0.7F},
                                       {.temperature = 4, .top_k = 40, .top_p = 0.5F},
                                       {.temperature = 5, .min_p = 0.6F}};
  for (const float cap : {0.0F, 5.0F}) {
    const int64_t vocabulary = !is_fast() ? 203 : cap > 0 ? 5003 : 70001;
    expect_matches(fmt::format("a cap of {}", cap), [&](Operands& o) {
      std::vector<int32_t> text(150);
      std::iota(text.begin(), text.end() - 9, 0);
      op::ChooseTokens choice = choice_of(o, o.random(std::ssize(draws), vocabulary, 2), draws, text);
      choice.cap = cap;
      o.run(choice);
    });
  }
}

// Four deviations of a count are at most 0.032 of these draws.
TEST_P(BackendSuite, EachTokenComesAsOftenAsItsProbabilitySays) {
  if (!is_fast()) GTEST_SKIP() << "too many rows";
  constexpr int64_t kDraws = 4000;
  const std::vector<float> two = {0, 4 / 7.0F, 0, 3 / 7.0F};
  const std::pair<op::Draw, std::vector<float>> cases[] = {
      {{}, {0, 1, 0, 0}},
      {{.temperature = 1}, {0.1F, 0.4F, 0.2F, 0.3F}},
      {{.temperature = 0.5F}, {1 / 30.0F, 16 / 30.0F, 4 / 30.0F, 9 / 30.0F}},
      {{.temperature = 1e-30F}, {0, 1, 0, 0}},
      {{.temperature = 1, .top_k = 2}, two},
      {{.temperature = 1, .top_p = 0.69F}, two},
      {{.temperature = 1, .top_p = 0.71F}, {0, 4 / 9.0F, 2 / 9.0F, 3 / 9.0F}},
      {{.temperature = 1, .top_p = 0}, {0, 1, 0, 0}},
      {{.temperature = 1, .min_p = 0.51F}, two},
      {{.temperature = 1, .top_k = 3, .top_p = 0.75F}, two},  // Of the three, two have 7/9.
      {{.temperature = 1, .top_k = 9}, {0.1F, 0.4F, 0.2F, 0.3F}}};
  Operands o(backend(), DType::F32);
  std::vector<float> values;
  for (int64_t row = 0; row < kDraws; ++row)
    values.insert(values.end(), {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)});
  const Tensor logits = o.matrix(kDraws, values);
  for (const auto& [draw, shares] : cases) {
    const op::ChooseTokens choice = choice_of(o, logits, {draw});
    o.run(choice);
    const std::vector<float> tokens = o.read(choice.tokens);
    for (int token = 0; token < 4; ++token) {
      EXPECT_NEAR(static_cast<double>(std::ranges::count(tokens, token)) / kDraws, shares[token],
                  shares[token] == 0 ? 0 : 0.032)
          << draw.temperature << ' ' << draw.top_k << ' ' << draw.top_p;
    }
  }
}

TEST_P(BackendSuite, ThePenaltyLowersALogitOfEitherSignOnce) {
  Operands o(backend(), DType::F32);
  const op::ChooseTokens choice =
      choice_of(o, o.matrix(5, {4, 2.1F, 4, 1.9F, -1, -1.9F, -1, -2.1F, 4, 2}), {{.repetition_penalty = 2}}, {0, 0, 0});
  o.run(choice);
  EXPECT_EQ(o.read(choice.tokens), (std::vector<float>{1, 0, 1, 0, 0}));
}

TEST_P(BackendSuite, ALogProbabilityIsAtTheTemperatureAndShowsLogitsThatAreNotFinite) {
  Operands o(backend(), DType::F32);
  const op::ChooseTokens choice = choice_of(o, o.matrix(5, {2, 0, 1, NAN, NAN, NAN, 1, INFINITY, 3, -INFINITY}),
                                            {{.temperature = 0.5F, .top_k = 1, .top_p = 0.5F}});
  o.run(choice);
  const std::vector<float> log_probs = o.read(choice.log_probs);
  EXPECT_NEAR(log_probs[0], -0.01815, 1e-5);
  for (const int row : {1, 2, 3}) EXPECT_FALSE(std::isfinite(log_probs[row])) << row;
  EXPECT_EQ(log_probs[4], 0);
  for (const float token : o.read(choice.tokens)) EXPECT_TRUE(token == 0 || token == 1);
}

TEST_P(BackendSuite, LinearInGeneration) {
  for (const int64_t rows : {2, 7}) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      o.run(op::Linear{.input = o.random(rows, 40),
                       .weight = o.random(56, 40),
                       .bias = o.random(1, 56),
                       .output = o.nans(rows, 56),
                       .generates = true});
    });
  }
}

}  // namespace
}  // namespace burnish
