#include "backends/backend_suite.h"

#include <filesystem>

#include <dlfcn.h>

#include "backends/reference/reference_backend.h"
#include "core/error.h"

namespace burnish {
namespace {

std::unique_ptr<Backend> create(const std::string& module) {
  if (module == "reference") return std::make_unique<ReferenceBackend>();
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  void* library = ::dlopen((build / "lib" / ("libburnish_" + module + ".so")).c_str(), RTLD_NOW);
  if (library == nullptr) fail("{}", ::dlerror());
  return std::unique_ptr<Backend>(
      reinterpret_cast<CreateBackend*>(::dlsym(library, kCreateBackendSymbol))({.threads = 2}));
}

}  // namespace

void BackendSuite::SetUp() {
  try {
    backend_ = create(GetParam().module);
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
