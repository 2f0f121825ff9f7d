#include "ops/fp8.h"

#include "backends/backend_suite.h"

namespace burnish {
namespace {

TEST(E4m3, EveryCodeSurvivesAndValuesRoundToNearestEven) {
  for (int code = 0; code < 255; ++code) EXPECT_EQ(to_e4m3(from_e4m3(code)), code);
  EXPECT_EQ(from_e4m3(0x38), 1);
  EXPECT_EQ(from_e4m3(0x01), 0x1p-9F);
  EXPECT_EQ(from_e4m3(to_e4m3(1.0625F)), 1);
  EXPECT_EQ(from_e4m3(to_e4m3(1.1875F)), 1.25F);
  EXPECT_EQ(from_e4m3(to_e4m3(-1e9F)), -448);
}

TEST_P(BackendSuite, Fp8Products) {
  if (const std::string needed = backend().obstacle(op::Fp8Product{}); !needed.empty())
    GTEST_SKIP() << "needs " << needed;
  for (const int64_t tokens : {1, 33, 130}) {
    const Case run_case = [&](Operands& o) {
      const int64_t depth = tokens == 33 ? 8192 : (tokens == 1 ? 24592 : 48);
      const auto encode = [&](const Tensor& matrix) {
        const op::Fp8Rows rows{o.bytes(std::vector<uint8_t>(matrix.size())).reshape(matrix.rows, depth),
                               o.nans_fp32(1, matrix.rows)};
        o.run(op::EncodeFp8{matrix, rows});
        return rows;
      };
      const Tensor input = o.random(tokens, depth, 1e-6F);
      if (tokens > 1) o.write(std::vector<float>(depth), input.slice_rows(1, 1));
      const Tensor weight = o.nans(80, depth);
      o.run(op::Copy{o.random(depth, 80, 1e5F), weight, true});
      o.run(op::Fp8Product{.left = encode(input), .right = encode(weight), .output = o.nans(tokens, 80)});
      o.run(op::Fp8Product{encode(input), encode(weight), o.random(1, 80), true, o.random(tokens, 80)});
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << tokens << " tokens";
  }
}

}  // namespace
}  // namespace burnish
