// Products keep bf16's range, also on a GPU that multiplies in fp16, which ends at 65,504 and at 6e-8.
#include <algorithm>
#include <cmath>

#include "backends/backend_suite.h"
#include "check/trial.h"
#include "nn/small_model.h"

namespace burnish {
namespace {

#define SKIP_WITHOUT_BF16() \
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16"

/// Random values, times size_at(row, column).
Tensor sized(Operands& o, int64_t rows, int64_t columns, const std::function<float(int64_t, int64_t)>& size_at) {
  const Tensor matrix = o.random(rows, columns);
  std::vector<float> values = o.read(matrix);
  for (int64_t i = 0; i < matrix.size(); ++i) values[i] *= size_at(i / columns, i % columns);
  o.write(values, matrix);
  return matrix;
}

/// All three products of a weight.
void run_products(Operands& o, const Tensor& input, const Tensor& weight, const Tensor& d_output) {
  const op::Linear linear{.input = input, .weight = weight, .output = o.nans(input.rows, weight.rows)};
  o.run(linear);
  o.run(op::LinearBackward{linear, d_output, {}, o.nans(input.rows, input.columns)});
  o.run(op::WeightGradient{d_output, input, o.fp32(weight.rows, std::vector<float>(weight.size()))});
}

TEST_P(BackendSuite, ProductsOfHugeAndTinyFactors) {
  SKIP_WITHOUT_BF16();
  for (const float size : {1e5F, 1e-12F, 1e30F}) {
    const Case run_case = [&](Operands& o) {
      run_products(o, o.random(9, 72, size), o.random(21, 72, 1 / size), o.random(9, 21, size < 1e6F ? size : 1));
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << size;
  }
}

// Every step of the sum counts as much as the others, though a scale that suits one overflows at the next.
TEST_P(BackendSuite, ProductsWhoseFactorsGrowAlongTheSum) {
  SKIP_WITHOUT_BF16();
  const auto growing = [](int64_t /*row*/, int64_t k) { return k < 64 ? 0 : std::pow(100.0F, k / 64); };
  const auto shrinking = [](int64_t /*row*/, int64_t k) { return std::pow(0.01F, k / 64); };
  const Case run_case = [&](Operands& o) {
    const Tensor grows = sized(o, 8, 256, growing);
    const Tensor shrinks = sized(o, 8, 256, shrinking);
    o.run(op::Linear{.input = grows, .weight = shrinks, .output = o.nans(8, 8)});
    o.run(op::Linear{.input = shrinks, .weight = grows, .output = o.nans(8, 8)});
  };
  EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "");
}

// Gemma's first token is such a row. Only the others are compared, since it would hide their errors.
TEST_P(BackendSuite, AHugeRowCostsItsNeighboursNoDigits) {
  SKIP_WITHOUT_BF16();
  Operands o(backend(), DType::BF16);
  const Tensor weight = o.random(24, 72);
  const Tensor input = o.random(9, 72);
  const auto other_rows = [&] {
    const Tensor output = o.nans(9, 24);
    o.run(op::Linear{.input = input, .weight = weight, .output = output});
    return o.read(output.slice_rows(1, 8));
  };
  const std::vector<float> expected = other_rows();
  o.write(std::vector<float>(72, 1e6F), input.slice_rows(0, 1));
  EXPECT_LT(relative_distance(other_rows(), expected), 1e-3);
}

TEST_P(BackendSuite, AttentionOfHugeValuesAndTinyGradients) {
  SKIP_WITHOUT_BF16();
  const Case run_case = [&](Operands& o) {
    const op::Attention attention{.query = o.random(40, 64, 1e6F),
                                  .key = o.random(40, 64, 1e-6F),
                                  .value = o.random(40, 64, 1e5F),
                                  .offsets = o.integers({0, 40}),
                                  .head_size = 64,
                                  .window = op::kNoWindow,
                                  .scale = 0.125F,
                                  .output = o.nans(40, 64),
                                  .log_sum_exp = o.nans_fp32(1, 40)};
    o.run(attention);
    o.run(op::AttentionBackward{attention, o.random(40, 64, 1e-15F), o.nans(40, 64), o.nans(40, 64), o.nans(40, 64)});
  };
  EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "");
}

TEST_P(BackendSuite, AGemmaWithActivationsOf100000Trains) {
  SKIP_WITHOUT_BF16();
  ModelSpec model = tiny_model(TinyFamily::Gemma3, DType::BF16, false);
  model.dropout = 0;
  const auto reference = make_backend("reference");
  SmallTrainer expected(*reference, model);
  SmallTrainer actual(backend(), model);
  for (SmallTrainer* trainer : {&expected, &actual}) {
    for (const Path norm : {paths::kInputNorm, paths::kPostAttentionNorm, paths::kPreMlpNorm, paths::kPostMlpNorm}) {
      for (const int layer : {0, 1}) trainer->fill(trainer->parameter({layer, norm}), 1e5F);
    }
  }
  float least_of_largest = INFINITY;
  actual.device().watcher = [&](const Op& op) {
    const auto* attention = std::get_if<op::Attention>(&op);
    if (attention != nullptr)
      least_of_largest = std::min(least_of_largest, std::ranges::max(actual.device().read(attention->value)));
  };
  const Rows rows({16, 9}, 1);
  const double first = actual.step(rows, 1, 3e-3).loss.mean;
  EXPECT_GT(least_of_largest, 1e5);
  EXPECT_NEAR(first, expected.step(rows, 1, 3e-3).loss.mean, 3e-2 * first);
  for (int step = 2; step <= 3; ++step) {
    const double loss = expected.step(rows, step, 3e-3).loss.mean;
    EXPECT_LT(loss, 0.9 * first);
    EXPECT_NEAR(actual.step(rows, step, 3e-3).loss.mean, loss, 3e-2 * first);
  }
}

}  // namespace
}  // namespace burnish
