#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <thread>

#include <hwy/targets.h>

#include "backends/backend_suite.h"
#include "burnish/error.h"
#include "nn/small_model.h"

namespace burnish {
namespace {

// Without optimisation, the reference takes many minutes over the large cases.
#ifdef NDEBUG
constexpr bool kOptimised = true;
#else
constexpr bool kOptimised = false;
#endif

INSTANTIATE_TEST_SUITE_P(Cpu, BackendSuite, testing::Values(BackendUnderTest{.module = "cpu", .is_fast = kOptimised}));

class CpuBackend : public testing::Test {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  /// Self-attention of one head on these rows, forward and backward. Returns the output and the three gradients.
  std::vector<Tensor> attend(const Tensor& rows, const std::vector<int32_t>& offsets) {
    const auto result = [&] { return o.nans(rows.rows, rows.columns); };
    const op::Attention forward{rows, rows, rows,     o.integers(offsets),      rows.columns,
                                70,   0.3F, result(), o.nans_fp32(1, rows.rows)};
    const op::AttentionBackward backward{forward, rows, result(), result(), result()};
    o.run(forward);
    o.run(backward);
    return {forward.output, backward.d_query, backward.d_key, backward.d_value};
  }

  std::unique_ptr<Backend> backend = make_backend("cpu");
  Operands o{*backend, DType::F32};
};

// No size is a multiple of a vector, and the larger ones span several tiles and blocks.
TEST_F(CpuBackend, OddModelsMatchTheReferenceWithAnyThreadsAndInstructionSet) {
  ModelSpec model = elaborate_model();
  model.decoder.vocabulary = 1031;
  model.decoder.all<MlpSpec>()[1].get().width = 211;
  model.adapters.push_back({{1, paths::kDown}, 3, 1});
  const Plan plan{.longest_sample = 150, .pass_tokens = 300, .head_rows = 131};
  const Rows rows({150, 1, 65, 2, 70}, 4);
  const auto reference = make_backend("reference");
  SmallTrainer expected(*reference, model, plan);
  const double loss = expected.step(rows, 1, 0).loss.mean;

  // Highway takes the newest set that is allowed, and newer sets have lower bits.
  const int64_t all = hwy::SupportedTargets();
  const std::pair<int64_t, int> settings[] = {{all, 1}, {all, 8}, {all & ~(HWY_AVX2 - 1), 3}, {HWY_STATIC_TARGET, 2}};
  for (const auto& [targets, threads] : settings) {
    SCOPED_TRACE(testing::Message() << "threads: " << threads);
    hwy::SetSupportedTargetsForTest(targets);
    const auto cpu = make_backend("cpu", threads);
    SmallTrainer actual(*cpu, model, plan);
    EXPECT_NEAR(actual.step(rows, 1, 0).loss.mean, loss, 1e-5);
    EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), 1e-5);
  }
}

TEST_F(CpuBackend, Bf16ProductsStayNearFp32AndRepeat) {
  const auto rounding = make_backend("cpu", 3, true);
  if (!rounding->info().bf16_products) GTEST_SKIP() << "this processor has no bf16 products";
  const Rows rows({16, 1, 15, 2, 16, 16, 7}, 4);
  for (const ModelSpec& model : {plain_model(), elaborate_model()}) {
    SmallTrainer exact(*backend, model);
    SmallTrainer first(*rounding, model);
    SmallTrainer second(*rounding, model);
    EXPECT_NEAR(first.step(rows, 1, 0).loss.mean, exact.step(rows, 1, 0).loss.mean, 1e-2);
    const double distance = relative_distance(first.gradients(), exact.gradients());
    EXPECT_GT(distance, 1e-4);
    EXPECT_LT(distance, 3e-2);
    second.step(rows, 1, 0);
    EXPECT_TRUE(have_same_bits(first.gradients(), second.gradients()));
  }
}

TEST_F(CpuBackend, AttentionGivesASampleTheSameBitsWhereverItIsPacked) {
  const Tensor rows = o.random(200, 10);
  o.write(std::vector<float>(10, NAN), rows.slice_rows(36, 1));
  const std::vector<Tensor> packed = attend(rows, {0, 37, 187, 200});
  const std::vector<Tensor> alone = attend(rows.slice_rows(37, 150), {0, 150});
  for (size_t i = 0; i < alone.size(); ++i) {
    EXPECT_TRUE(have_same_bits(o.read(packed[i].slice_rows(37, 150)), o.read(alone[i])));
    EXPECT_TRUE(std::isnan(o.read(packed[i].slice_rows(36, 1))[0]));
  }
}

TEST_F(CpuBackend, ActivationsArePreciseOverTheirWholeRangeAndKeepNan) {
  std::vector<float> gate = {-1e30F, 1e30F, -200, 200};
  for (int i = -6000; i <= 6000; ++i) gate.push_back(static_cast<float>(i) / 100);
  gate.push_back(NAN);
  op::Glu glu{.gate = o.matrix(1, gate),
              .up = o.matrix(1, std::vector(gate.size(), 1.0F)),
              .output = o.nans(1, std::ssize(gate))};
  o.run(glu);
  const std::vector<float> silu = o.read(glu.output);
  for (size_t i = 0; i + 1 < gate.size(); ++i) {
    const double expected = gate[i] / (1 + std::exp(-double{gate[i]}));
    ASSERT_NEAR(silu[i], expected, 4e-7 * std::abs(expected) + 1e-37) << "at " << gate[i];
  }
  EXPECT_TRUE(std::isnan(silu.back()));

  glu.activation = op::Activation::GeluTanh;
  o.run(glu);
  const std::vector<float> gelu = o.read(glu.output);
  EXPECT_EQ(std::vector(gelu.begin(), gelu.begin() + 4), (std::vector<float>{0, 1e30F, 0, 200}));
  EXPECT_TRUE(std::isnan(gelu.back()));
}

TEST_F(CpuBackend, IdleThreadsSoonSleep) {
  if (std::getenv("OMP_WAIT_POLICY") != nullptr) GTEST_SKIP() << "OMP_WAIT_POLICY says how threads wait";
  constexpr int kPauses = 10;
  const op::Zero zero{o.untouched(1, 1 << 20, 1 << 20)};
  std::clock_t busy = 0;
  for (int pause = 0; pause < kPauses; ++pause) {
    backend->run(zero, {});
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    busy += std::clock() - start;
  }
  EXPECT_LT(static_cast<double>(busy) / CLOCKS_PER_SEC / kPauses, 0.002);
}

TEST_F(CpuBackend, NamesWhatItCannotDo) {
  Operands bf16(*backend, DType::BF16);
  const Tensor halves = bf16.random(1, 8);
  EXPECT_EQ(backend->unsupported_reason(op::Glu{.gate = halves, .up = halves, .output = halves}),
            "fp32 values, not bf16");
  EXPECT_THROW(backend->run(op::Sum{.input = halves, .total = o.fp32(1, {0})}, {}), Error);
  EXPECT_THROW(make_backend("cpu", 0), Error);
}

}  // namespace
}  // namespace burnish
