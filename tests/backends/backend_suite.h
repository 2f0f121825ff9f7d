#pragma once

#include <memory>
#include <string>

#include <gtest/gtest.h>

#include "backends/operands.h"

namespace burnish {

struct BackendUnderTest {
  std::string module;          ///< "reference", or the <name> of lib/libburnish_<name>.so.
  std::string emulated;        ///< Words for BURNISH_EMULATE.
  bool is_fast = false;        ///< Whether it can take the large cases.
  bool may_be_absent = false;  ///< Whether the tests are skipped if it cannot start.
  int plainer_steps = 0;       ///< How often each op is moved to a plainer kernel.
  bool fp16_products = false;  ///< If so, the cases in fp32 are left out, since that changes nothing for them.
};

/// The tests that every back end must pass. A back end joins with INSTANTIATE_TEST_SUITE_P.
class BackendSuite : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override;

  /// Compares the case with the reference, in each type that the back end computes in.
  void expect_matches(const std::string& name, const Case& run_case);

  /// Runs a case that checks its own results, in each type.
  void for_each_type(const Case& run_case);

  /// Those of FP8 and INT8 that it multiplies in.
  std::vector<ProductFormat> byte_formats() const;

  bool is_fast() const { return GetParam().is_fast; }
  Backend& backend() { return *backend_; }
  std::vector<DType> types() const;

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace burnish
