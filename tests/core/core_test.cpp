#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <gtest/gtest.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/random.h"
#include "core/tensor.h"

namespace burnish {
namespace {

template <typename Throw>
Diagnostic diagnostic_of(Throw throws) {
  try {
    throws();
  } catch (const InputError& error) {
    return error.diagnostic();
  }
  return {};
}

TEST(Errors, OnlyTheMessagesOwnPunctuationDividesItsParts) {
  const Diagnostic found = diagnostic_of([] { refuse("{}:{}: has `{}`; remove {}", "a: b", 7, "x; y", "z; w"); });
  EXPECT_EQ(found.place, "a: b:7");
  EXPECT_EQ(found.problem, "has `x; y`");
  EXPECT_EQ(found.remedy, "remove z; w");
  EXPECT_EQ(found.text(), "a: b:7: has `x; y`; remove z; w");
  EXPECT_EQ(diagnostic_of([] { refuse("it failed: {}", "a; b"); }).problem, "it failed: a; b");
  EXPECT_EQ(diagnostic_of([] { refuse_value("f", "k", "", "is `a; b`", ErrorCode::BadValue); }).problem,
            "`k` is `a; b`");
}

TEST(Errors, AnOuterPlaceKeepsTheRemedyTheCodeAndTheSuggestions) {
  const InputError inner(
      diagnostic_of([] { refuse({ErrorCode::DamagedFiles, {{"seed", "1"}}}, "{}: is cut; add", "f"); }));
  const Diagnostic outer = diagnostic_of([&] { refuse_at("run.yml:2", inner); });
  EXPECT_EQ(outer.code, ErrorCode::DamagedFiles);
  EXPECT_EQ(outer.cause(), "run.yml:2: f: is cut");
  EXPECT_EQ(outer.text(), "run.yml:2: f: is cut; add `seed: 1`");
}

TEST(BFloat16, RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(to_float(to_bfloat16(1.0F + 0x1p-8F)), 1.0F);
  EXPECT_EQ(to_float(to_bfloat16(1.0F + 3 * 0x1p-8F)), 1.0F + 0x1p-6F);
  EXPECT_TRUE(std::isnan(to_float(to_bfloat16(std::bit_cast<float>(0x7f800001U)))));
}

TEST(ConvertValues, WidensEveryKindOfFloat16) {
  const std::array<uint16_t, 5> halves = {0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00};
  std::array<float, 5> values{};
  convert_values(halves.data(), DType::F16, values.data(), DType::F32, 5);
  EXPECT_EQ(values, (std::array{1.0F, -2.5F, 0x1p-24F, 65504.0F, -std::numeric_limits<float>::infinity()}));
}

TEST(Narrow, FailsRatherThanWrap) {
  EXPECT_EQ(narrow<int32_t>(int64_t{7}), 7);
  EXPECT_THROW(narrow<int32_t>(int64_t{1} << 31), Error);
}

TEST(Tensor, SlicesJoinOnlyWhenAdjacent) {
  std::array<float, 24> storage{};
  const Tensor whole{storage.data(), DType::F32, 4, 6, 6};
  EXPECT_EQ(join_columns(whole.slice_columns(0, 4), whole.slice_columns(4, 2)), whole);
  EXPECT_EQ(join_rows(whole.slice_rows(0, 1), whole.slice_rows(1, 3)), whole);
  EXPECT_FALSE(join_columns(whole.slice_columns(0, 3), whole.slice_columns(4, 2)));
  EXPECT_FALSE(join_columns(whole.slice_rows(0, 1), whole.slice_rows(1, 1)));
  EXPECT_THROW(whole.slice_rows(3, 2), Error);
}

TEST(Random, BitsAreSplitMix64) { EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafULL); }

TEST(Random, BellHasUnitVariance) {
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 100000; ++i) {
    sum += random_bell(1, i);
    squares += random_bell(1, i) * random_bell(1, i);
  }
  EXPECT_NEAR(sum / 100000, 0, 0.01);
  EXPECT_NEAR(squares / 100000, 1, 0.02);
}

TEST(Random, PermutationDependsOnlyOnItsKey) {
  std::vector<int64_t> order = random_permutation(3, 50);
  EXPECT_EQ(order, random_permutation(3, 50));
  EXPECT_NE(order, random_permutation(4, 50));
  std::ranges::sort(order);
  for (int i = 0; i < 50; ++i) EXPECT_EQ(order[i], i);
}

}  // namespace
}  // namespace burnish
