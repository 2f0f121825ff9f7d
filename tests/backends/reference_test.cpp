#include "backends/backend_suite.h"
#include "backends/reference/reference_backend.h"
#include "ops/host_backend.h"

namespace burnish {
namespace {

INSTANTIATE_TEST_SUITE_P(Reference, BackendSuite, testing::Values(BackendUnderTest{.module = "reference"}));

/// Runs GLU wrongly on purpose, to show that the comparison can fail.
class FaultyBackend final : public HostBackend {
 public:
  explicit FaultyBackend(std::function<void(op::Glu&)> fault) : fault_(std::move(fault)) {}

  DeviceInfo info() const override { return {.name = "faulty"}; }
  std::string unsupported_reason(const Op& /*op*/) const override { return {}; }
  int64_t workspace(const Op& /*op*/) const override { return 0; }
  void run(const Op& op, std::span<std::byte> workspace) override {
    op::Glu glu = std::get<op::Glu>(op);
    fault_(glu);
    ReferenceBackend().run(glu, workspace);
  }

 private:
  std::function<void(op::Glu&)> fault_;
};

std::string verdict_on(const std::function<void(op::Glu&)>& fault) {
  FaultyBackend backend(fault);
  return compare_with_reference(backend, DType::BF16, [](Operands& o) {
    o.run(op::Glu{.gate = o.random(4, 16), .up = o.random(4, 16), .output = o.nans(4, 16)});
  });
}

TEST(Comparison, CatchesKernelsThatAreWrongOnPurpose) {
  EXPECT_EQ(verdict_on([](op::Glu& /*glu*/) {}), "");
  EXPECT_NE(verdict_on([](op::Glu& glu) { glu.gate.rows = 0; }), "") << "does nothing";
  EXPECT_NE(verdict_on([](op::Glu& glu) { glu.gate.rows = 3; }), "") << "misses the last row";
  EXPECT_NE(verdict_on([](op::Glu& glu) { glu.activation = op::Activation::GeluTanh; }), "") << "finite but wrong";
  const auto clobber = [](op::Glu& glu) { glu.output.row<BFloat16>()[16] = {0}; };
  EXPECT_NE(verdict_on(clobber), "") << "writes past the end of a row";
}

}  // namespace
}  // namespace burnish
