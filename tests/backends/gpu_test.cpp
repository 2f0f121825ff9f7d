#include "backends/backend_suite.h"

namespace burnish {
namespace {

INSTANTIATE_TEST_SUITE_P(Emulator, BackendSuite, testing::Values(BackendUnderTest{.module = "emulator"}));
INSTANTIATE_TEST_SUITE_P(Cuda, BackendSuite,
                         testing::Values(BackendUnderTest{.module = "cuda", .is_fast = true, .may_be_absent = true}));
INSTANTIATE_TEST_SUITE_P(CudaPortable, BackendSuite,
                         testing::Values(BackendUnderTest{
                             .module = "cuda", .is_fast = true, .may_be_absent = true, .portable_kernels = true}));

}  // namespace
}  // namespace burnish
