#include "backends/backend_suite.h"

namespace burnish {
namespace {

INSTANTIATE_TEST_SUITE_P(Emulator, BackendSuite, testing::Values(BackendUnderTest{.module = "emulator"}));

INSTANTIATE_TEST_SUITE_P(Turing, BackendSuite,
                         testing::Values(BackendUnderTest{
                             .module = "emulator_turing", .emulated = "no-library", .fp16_products = true}));

// AMD's paths. Each kind of matrix core runs the portable product too, as it would without hipBLAS.
INSTANTIATE_TEST_SUITE_P(Cdna, BackendSuite, testing::Values(BackendUnderTest{"emulator_cdna", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna3, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna3", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna4, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna4", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna2, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna4", "no-matrix-cores"}));
INSTANTIATE_TEST_SUITE_P(Vega, BackendSuite,
                         testing::Values(BackendUnderTest{"emulator_cdna", "no-matrix-cores no-library"}));

/// A real GPU with its first kernels, and after each step down to the plain ones.
std::vector<BackendUnderTest> every_tier(const std::string& module) {
  std::vector<BackendUnderTest> tiers(4, {.module = module, .is_fast = true, .may_be_absent = true});
  for (int steps = 0; steps < 4; ++steps) tiers[steps].plainer_steps = steps;
  return tiers;
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackendSuite, testing::ValuesIn(every_tier("cuda")));
INSTANTIATE_TEST_SUITE_P(CudaFp16, BackendSuite,
                         testing::Values(BackendUnderTest{
                             .module = "cuda", .is_fast = true, .may_be_absent = true, .fp16_products = true}));
INSTANTIATE_TEST_SUITE_P(Hip, BackendSuite, testing::ValuesIn(every_tier("hip")));

}  // namespace
}  // namespace burnish
