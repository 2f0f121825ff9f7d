#include "backends/backend_suite.h"

#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "io/shared_library.h"

namespace burnish {
namespace {

std::unique_ptr<Backend> create(const BackendUnderTest& tested) {
  if (tested.module == "reference") return std::make_unique<ReferenceBackend>();
  auto* create_backend = SharedLibrary(module_path(tested.module)).function<CreateBackend>(kCreateBackendSymbol);
  return std::unique_ptr<Backend>(create_backend({.threads = 2, .portable_kernels = tested.portable_kernels}));
}

}  // namespace

void BackendSuite::SetUp() {
  try {
    backend_ = create(GetParam());
  } catch (const Error& error) {
    if (!GetParam().may_be_absent) throw;
    GTEST_SKIP() << error.what();
  }
}

std::vector<DType> BackendSuite::types() const {
  if (backend_->info().computes_bf16) return {DType::F32, DType::BF16};
  return {DType::F32};
}

void BackendSuite::expect_matches(const std::string& name, const Case& run_case) {
  for (const DType dtype : types()) {
    EXPECT_EQ(compare_with_reference(*backend_, dtype, run_case), "") << name << " in " << name_of(dtype);
  }
}

void BackendSuite::for_each_type(const Case& run_case) {
  for (const DType dtype : types()) {
    SCOPED_TRACE(name_of(dtype));
    Operands operands(*backend_, dtype);
    run_case(operands);
  }
}

}  // namespace burnish
