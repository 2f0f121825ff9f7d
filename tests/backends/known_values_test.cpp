// Values worked out by hand, which would catch a fault that a kernel shared with the reference.
#include <cmath>
#include <numeric>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

TEST_P(BackendSuite, NormOfAHugeValueIsTwo) {
  for_each_type([](Operands& o) {
    const op::AddNorm norm{.input = o.matrix(1, {100000, 0, 0, 0, 100000, 0, 0, 0}),
                           .norm = {.gain = o.fp32(1, std::vector<float>(8, 1)), .epsilon = 1e-6F},
                           .output = o.nans(1, 8)};
    o.run(norm);
    const std::vector<float> output = o.read(norm.output);
    for (int i = 0; i < 8; ++i) EXPECT_FLOAT_EQ(output[i], i % 4 == 0 ? 2 : 0);
  });
}

TEST_P(BackendSuite, WindowOfFourAveragesTheLastFourValues) {
  for_each_type([](Operands& o) {
    std::vector<float> values;
    for (int position = 0; position < 10; ++position) values.insert(values.end(), 64, static_cast<float>(position));
    const Tensor zeros = o.matrix(10, std::vector<float>(640));
    const op::Attention attention{.query = zeros,
                                  .key = zeros,
                                  .value = o.matrix(10, values),
                                  .offsets = o.integers({0, 10}),
                                  .head_size = 64,
                                  .window = 4,
                                  .output = o.nans(10, 64),
                                  .log_sum_exp = o.nans_fp32(1, 10)};
    o.run(attention);
    EXPECT_FLOAT_EQ(o.read(attention.output)[9 * 64], 7.5F);
  });
}

// Tokens 2 to 5 are an image, and all scores are equal. With a window of two, token 2 sees tokens 1 to 5, and token 5
// sees 4 and 5. A value's gradient is the sum, over the tokens that see it, of their gradient over their number of
// keys.
TEST_P(BackendSuite, AnImagesTokensSeeItsEndAndAWindowHidesOnlyThePast) {
  for_each_type([](Operands& o) {
    const auto rows_of = [](const std::vector<float>& numbers) {
      std::vector<float> values;
      for (const float number : numbers) values.insert(values.end(), 64, number);
      return values;
    };
    const Tensor zeros = o.matrix(7, std::vector<float>(7 * 64UL));
    const op::Attention attention{.query = zeros,
                                  .key = zeros,
                                  .value = o.matrix(7, rows_of({0, 1, 2, 3, 4, 5, 6})),
                                  .offsets = o.integers({0, 7}),
                                  .head_size = 64,
                                  .window = 2,
                                  .output = o.nans(7, 64),
                                  .log_sum_exp = o.nans_fp32(1, 7),
                                  .ahead = o.integers({0, 0, 3, 2, 1, 0, 0})};
    const op::AttentionBackward backward{attention, o.matrix(7, rows_of({1, 2, 5, 4, 3, 2, 2})), o.nans(7, 64),
                                         o.nans(7, 64), o.nans(7, 64)};
    o.run(attention);
    o.run(backward);
    const float means[] = {0, 0.5F, 3, 3.5F, 4, 4.5F, 5.5F};
    const float viewers[] = {2, 2, 2, 3, 4, 5, 1};
    for (int token = 0; token < 7; ++token) {
      EXPECT_NEAR(o.read(attention.output.slice_rows(token, 1))[0], means[token], 1e-5) << token;
      EXPECT_NEAR(o.read(backward.d_value.slice_rows(token, 1))[0], viewers[token], 0.02) << token;
    }
  });
}

TEST_P(BackendSuite, OneToSixtyFourSumTo2080) {
  for_each_type([](Operands& o) {
    std::vector<float> values(64);
    std::iota(values.begin(), values.end(), 1.0F);
    const op::Sum sum{.input = o.matrix(1, values), .total = o.fp32(1, {0})};
    o.run(sum);
    EXPECT_EQ(o.read(sum.total)[0], 2080);
  });
}

TEST_P(BackendSuite, ASinkTakesItsShareOfTheSoftmax) {
  for_each_type([](Operands& o) {
    const Tensor zeros = o.matrix(1, std::vector<float>(64));
    const op::Attention attention{.query = zeros,
                                  .key = zeros,
                                  .value = o.matrix(1, std::vector<float>(64, 8)),
                                  .offsets = o.integers({0, 1}),
                                  .head_size = 64,
                                  .window = 4,
                                  .output = o.nans(1, 64),
                                  .log_sum_exp = o.nans_fp32(1, 1),
                                  .sinks = o.fp32(1, {std::log(3.0F)})};
    o.run(attention);
    EXPECT_NEAR(o.read(attention.output)[0], 2, 1e-5);
  });
}

// Rounding to nearest would leave every weight at 1, since a step is a fortieth of bf16's spacing below it.
TEST_P(BackendSuite, SmallUpdatesAddUpInBf16) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  Operands o(backend(), DType::BF16);
  const std::vector<float> ones(2048, 1);
  const std::vector<float> zeros(2048);
  op::AdamW adamw{.values = o.matrix(1, ones),
                  .gradients = o.fp32(1, ones),
                  .mean = o.matrix(1, zeros),
                  .variance = o.matrix(1, zeros),
                  .rate = 1e-4,
                  .beta1 = 0.9,
                  .beta2 = 0.999,
                  .epsilon = 1e-8};
  for (; adamw.step <= 100; ++adamw.step) o.run(adamw);
  const std::vector<float> values = o.read(adamw.values);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 2048, 0.99, 5e-4);
}

// As row 8,192 of 262,144 logits does, the third of these rows starts at element 2^31.
TEST_P(BackendSuite, OffsetsAre64Bit) {
  for_each_type([](Operands& o) {
    const Tensor logits = o.untouched(3, 8, int64_t{1} << 30);
    for (int row = 0; row < 3; ++row) o.write(std::vector<float>(8, 1), logits.slice_rows(row, 1));
    const op::CrossEntropy loss{logits, o.integers({0, 0, 1}), o.fp32(1, {1, 1, 1}), o.nans_fp32(1, 3)};
    o.run(loss);
    EXPECT_NEAR(o.read(loss.log_probs)[2], -std::log(8.0), 1e-6);
    EXPECT_NEAR(o.read(logits.slice_rows(2, 1))[1], 0.125 - 1, 1e-6);
  });
}

// Under a cap of 2, the logits count as 2 and 0, and only the second still has a slope.
TEST_P(BackendSuite, ACapFlattensAHugeLogit) {
  for_each_type([](Operands& o) {
    const op::CrossEntropy loss{o.matrix(1, {10000, 0}), o.integers({1}), o.fp32(1, {1}), o.nans_fp32(1, 1), 2};
    o.run(loss);
    EXPECT_NEAR(o.read(loss.log_probs)[0], -std::log(1 + std::exp(2.0)), 1e-5);
    EXPECT_NEAR(o.read(loss.logits)[0], 0, 1e-6);
    EXPECT_NEAR(o.read(loss.logits)[1], 1 / (1 + std::exp(2.0)) - 1, 4e-3);
  });
}

TEST_P(BackendSuite, NanIsNotLostInASoftmax) {
  for_each_type([](Operands& o) {
    const op::CrossEntropy loss{
        .logits = o.matrix(1, {1, 2, NAN, 4, 5, 6, 7, 8}), .targets = o.integers({0}), .log_probs = o.fp32(1, {0})};
    o.run(loss);
    EXPECT_TRUE(std::isnan(o.read(loss.log_probs)[0]));
  });
}

}  // namespace
}  // namespace burnish
