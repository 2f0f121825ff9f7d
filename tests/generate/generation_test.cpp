#include <cmath>
#include <limits>

#include "burnish/error.h"
#include "generate/answer_text.h"
#include "generate/sampling.h"
#include "support/testing.h"
#include "text/small_tokenizer.h"

namespace burnish {
namespace {

/// How often each token comes of 1,000 evenly spaced draws, when the model gives them these probabilities.
std::vector<int> counts(const std::vector<double>& probabilities, const Sampling& sampling,
                        const std::vector<int32_t>& text = {}) {
  std::vector<float> logits;
  logits.reserve(probabilities.size());
  for (const double probability : probabilities) logits.push_back(static_cast<float>(std::log(probability)));
  std::vector<int> result(logits.size());
  for (int draw = 0; draw < 1000; ++draw) ++result[choose_token(logits, text, sampling, (draw + 0.5) / 1000)];
  return result;
}

using Counts = std::vector<int>;

TEST(Sampling, EachTokenComesAsOftenAsItsProbabilitySays) {
  const std::vector<double> odds = {0.1, 0.4, 0.2, 0.3};
  EXPECT_EQ(counts(odds, {}), (Counts{0, 1000, 0, 0}));
  EXPECT_EQ(counts(odds, {.temperature = 1}), (Counts{100, 400, 200, 300}));
  EXPECT_EQ(counts(odds, {.temperature = 0.5}), (Counts{33, 534, 133, 300}));  // 1 : 16 : 4 : 9.
  EXPECT_EQ(counts(odds, {.temperature = 1e-30}), (Counts{0, 1000, 0, 0}));
}

TEST(Sampling, EachFilterKeepsTheLikeliest) {
  const std::vector<double> odds = {0.1, 0.4, 0.2, 0.3};
  const Counts two = {0, 571, 0, 429};
  EXPECT_EQ(counts(odds, {.temperature = 1, .top_k = 2}), two);
  EXPECT_EQ(counts(odds, {.temperature = 1, .top_p = 0.69}), two);
  EXPECT_EQ(counts(odds, {.temperature = 1, .top_p = 0.71}), (Counts{0, 444, 222, 334}));
  EXPECT_EQ(counts(odds, {.temperature = 1, .min_p = 0.51}), two);
  EXPECT_EQ(counts(odds, {.temperature = 1, .top_k = 3, .top_p = 0.75}), two);  // Of the three, two have 7/9.
  EXPECT_EQ(counts(odds, {.temperature = 1, .top_k = 9}), (Counts{100, 400, 200, 300}));
}

TEST(Sampling, ThePenaltyLowersALogitOfEitherSignOnce) {
  const Sampling sampling{.repetition_penalty = 2};
  const std::vector<int32_t> text = {0, 0, 0};
  EXPECT_EQ(choose_token({4, 2.1F}, text, sampling, 0), 1);
  EXPECT_EQ(choose_token({4, 1.9F}, text, sampling, 0), 0);
  EXPECT_EQ(choose_token({-1, -1.9F}, text, sampling, 0), 1);
  EXPECT_EQ(choose_token({-1, -2.1F}, text, sampling, 0), 0);
}

TEST(Sampling, LogitsThatAreNotFiniteAreAnError) {
  EXPECT_THROW(choose_token({1, std::numeric_limits<float>::quiet_NaN()}, {}, {}, 0), Error);
  EXPECT_THROW(choose_token({1, std::numeric_limits<float>::infinity()}, {}, {.temperature = 1}, 0), Error);
}

TEST(AnswerText, AnUnfinishedOrBrokenCharacterSpoilsNoOther) {
  const Json document = byte_tokenizer({"<end>"}, false);
  const Tokenizer tokenizer{JsonField(document, "test")};
  const auto shown = [&](const std::vector<int32_t>& tokens) { return read_answer(tokenizer, tokens).shown; };
  EXPECT_EQ(shown({'a', '\n', 0xe6, 0x97}), "a\n");
  EXPECT_EQ(shown({'a', 0xe6, 0x97, 0xa5, 0xe6}), "a日");
  EXPECT_EQ(shown({0xe6, 'a', 0x97, 0xff, 0xe6, 0x97, 0xa5, 256, 9999}), "a日");
}

TEST(AnswerText, WhatMayStillChangeIsHeldBack) {
  const std::vector<std::string> stops = {"\nUser:", "##"};
  EXPECT_EQ(settled_size("one", stops), 3);
  EXPECT_EQ(settled_size("one\nUs", stops), 3);
  EXPECT_EQ(settled_size("one\nUp", stops), 6);
  EXPECT_EQ(settled_size("one#\xef\xbf\xbd\xef\xbf\xbd", stops), 3);
}

}  // namespace
}  // namespace burnish
