#include "backends/backend_suite.h"

namespace burnish {
namespace {

INSTANTIATE_TEST_SUITE_P(Emulator, BackendSuite, testing::Values(BackendUnderTest{.module = "emulator"}));

// AMD's paths. Each kind of matrix core runs the portable product too, as it would without hipBLAS.
INSTANTIATE_TEST_SUITE_P(Cdna, BackendSuite, testing::Values(BackendUnderTest{"emulator_cdna", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna3, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna3", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna4, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna4", "no-library"}));
INSTANTIATE_TEST_SUITE_P(Rdna2, BackendSuite, testing::Values(BackendUnderTest{"emulator_rdna4", "no-matrix-cores"}));
INSTANTIATE_TEST_SUITE_P(Vega, BackendSuite,
                         testing::Values(BackendUnderTest{"emulator_cdna", "no-matrix-cores no-library"}));

/// A real GPU with its first kernels, with the portable ones, and with the plain ones.
std::vector<BackendUnderTest> every_tier(const std::string& module) {
  std::vector<BackendUnderTest> tiers(3, {.module = module, .is_fast = true, .may_be_absent = true});
  tiers[1].plainer_steps = 1;
  tiers[2].plainer_steps = 2;
  return tiers;
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackendSuite, testing::ValuesIn(every_tier("cuda")));
INSTANTIATE_TEST_SUITE_P(Hip, BackendSuite, testing::ValuesIn(every_tier("hip")));

}  // namespace
}  // namespace burnish
