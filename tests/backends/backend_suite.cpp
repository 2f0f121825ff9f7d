#include "backends/backend_suite.h"

#include "core/error.h"
#include "nn/small_model.h"

namespace burnish {

void BackendSuite::SetUp() {
  try {
    backend_ = make_emulated(GetParam().module, GetParam().emulated, GetParam().fp16_products);
    for (int step = 0; step < GetParam().plainer_steps; ++step) {
      for (const std::string_view op : op_names()) backend_->use_plainer_kernel(op);
    }
  } catch (const Error& error) {
    if (!GetParam().may_be_absent) throw;
    GTEST_SKIP() << error.what();
  }
}

std::vector<DType> BackendSuite::types() const {
  if (GetParam().fp16_products) return {DType::BF16};
  if (backend_->info().computes_bf16) return {DType::F32, DType::BF16};
  return {DType::F32};
}

std::vector<ProductFormat> BackendSuite::byte_formats() const {
  std::vector formats = {ProductFormat::Fp8, ProductFormat::Int8};
  std::erase_if(formats, [&](ProductFormat format) {
    return !backend_->unsupported_reason(op::ByteProduct{.left = {.format = format}}).empty();
  });
  return formats;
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
