#include "check/trial.h"
#include "nn/small_model.h"

namespace burnish {
namespace {

class EmulatedAmd : public testing::TestWithParam<std::tuple<std::string, TinyFamily>> {};

TEST_P(EmulatedAmd, ThirtyTwoStepsInBf16FollowTheCpu) {
  const auto& [module, family] = GetParam();
  const bool nf4 = family == TinyFamily::Gemma3;
  const Trial expected = run_trial(*make_backend("cpu", 1), tiny_model(family, DType::F32, nf4), 32);
  const Trial trial = run_trial(*make_emulated(module, ""), tiny_model(family, DType::BF16, nf4), 32);
  ASSERT_EQ(trial.problem, "");
  EXPECT_LT(trial.losses.back(), trial.losses.front() / 2);
  EXPECT_LT(loss_distance(trial, expected), 2e-2);
}

INSTANTIATE_TEST_SUITE_P(Convergence, EmulatedAmd,
                         testing::Combine(testing::Values("emulator_cdna", "emulator_rdna3", "emulator_rdna4"),
                                          testing::Values(TinyFamily::Llama, TinyFamily::Gemma3)));

}  // namespace
}  // namespace burnish
