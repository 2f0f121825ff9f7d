#include "ops/fp8.h"

#include "backends/backend_suite.h"
#include "core/arithmetic.h"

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

op::ByteRows blank_rows(Operands& o, int64_t rows, int64_t columns) {
  return {o.bytes(std::vector<uint8_t>(rows * columns, 0xff)).reshape(rows, columns), o.nans_fp32(1, rows)};
}

op::ByteRows encode(Operands& o, const Tensor& matrix, bool transpose = false) {
  const op::ByteRows rows = transpose ? blank_rows(o, matrix.columns, round_up(matrix.rows, op::kByteMultiple))
                                      : blank_rows(o, matrix.rows, matrix.columns);
  o.run(op::EncodeBytes{matrix, rows, transpose});
  return rows;
}

#define SKIP_WITHOUT_FP8()                                                                         \
  if (const std::string needed = backend().unsupported_reason(op::ByteProduct{}); !needed.empty()) \
  GTEST_SKIP() << "needs " << needed

TEST_P(BackendSuite, Fp8Products) {
  SKIP_WITHOUT_FP8();
  struct Shape {
    int64_t tokens, depth, outputs, ranks;
  };
  std::vector<Shape> shapes = {{1, 24592, 80, 16}, {33, 8192, 80, 32}, {130, 48, 80, 80}};
  if (is_fast()) shapes.insert(shapes.end(), {{129, 16400, 272, 48}, {2500, 144, 2064, 16}});
  for (const Shape& shape : shapes) {
    const Case run_case = [&](Operands& o) {
      const auto [tokens, depth, outputs, ranks] = shape;
      const Tensor input = o.random(tokens, depth, 1e-6F);
      if (tokens > 1) o.write(std::vector<float>(depth), input.slice_rows(1, 1));
      const op::ByteRows left = encode(o, input);
      const op::ByteRows right = encode(o, o.random(depth, outputs, 1e5F), true);
      const Tensor hidden = o.random(tokens, ranks);
      o.run(op::ByteProduct{.left = left, .right = right, .output = o.nans(tokens, outputs)});
      o.run(op::ByteProduct{
          left, right, o.random(1, outputs), false, o.nans(tokens, outputs), {hidden, o.random(outputs, ranks), true}});
      o.run(op::ByteProduct{left, right, {}, true, o.random(tokens, outputs), {hidden, o.random(ranks, outputs)}});
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << shape.tokens << " tokens";
  }
}

TEST_P(BackendSuite, Fp8WeightGradients) {
  SKIP_WITHOUT_FP8();
  for (const int64_t tokens : {3, 150, 1100}) {
    const Case run_case = [&](Operands& o) {
      o.run(op::ByteProduct{.left = encode(o, o.random(tokens, 136), true),
                            .right = encode(o, o.random(tokens, 48), true),
                            .accumulate = true,
                            .output = o.random_fp32(136, 48, 10)});
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << tokens << " tokens";
  }
}

TEST_P(BackendSuite, Fp8FromQuantizedCodes) {
  SKIP_WITHOUT_FP8();
  constexpr int64_t kRows = 144;
  constexpr int64_t kColumns = 1040;
  for (const op::Quantization format : {op::Quantization{4, 64, true}, {8, 256, false}}) {
    const Case run_case = [&](Operands& o) {
      op::Decode decode = o.random_codes(format, kRows * kColumns);
      const op::Decode source = decode;
      decode.output = o.nans(kRows, kColumns);
      o.run(decode);
      for (const bool transpose : {false, true}) {
        const op::ByteRows rows = transpose ? blank_rows(o, kColumns, kRows) : blank_rows(o, kRows, kColumns);
        o.run(op::EncodeBytes{decode.output, {.scales = rows.scales}, transpose});
        o.run(op::DecodeBytes{source, rows, transpose});
      }
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << format.bits << " bits";
  }
}

// A Linear's projections are decoded side by side, each into its own columns of the transpose.
TEST_P(BackendSuite, Fp8FromANarrowProjectionsCodes) {
  SKIP_WITHOUT_FP8();
  const Case run_case = [&](Operands& o) {
    const Tensor codes = blank_rows(o, 72, 96).codes;
    const Tensor scales = o.fp32(1, std::vector<float>(72, 0.05F));
    o.run(op::DecodeBytes{o.random_codes({}, 32 * 72), {codes.slice_columns(48, 32), scales}, true});
  };
  EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "");
}

TEST_P(BackendSuite, Fp8FromGlusAndNorms) {
  SKIP_WITHOUT_FP8();
  for (const int64_t width : {48, 1040, 21504}) {
    const Case run_case = [&](Operands& o) {
      const Tensor gate_up = o.random(3, 2 * width);
      const op::Glu glu{gate_up.slice_columns(0, width), gate_up.slice_columns(width, width), op::Activation::Silu,
                        o.nans(3, width), blank_rows(o, 3, width)};
      o.run(op::AddNorm{.input = glu.gate,
                        .norm = {o.random_fp32(1, width), 1, 1e-6F},
                        .output = o.nans(3, width),
                        .encoded = blank_rows(o, 3, width)});
      o.run(op::NormBackward{glu.gate,
                             {o.random_fp32(1, width), 1, 1e-6F},
                             glu.up,
                             o.random(3, width),
                             o.nans(3, width),
                             blank_rows(o, 3, width)});
      o.run(glu);
      o.run(op::GluBackward{glu, o.random(3, width), glu.gate, glu.up, blank_rows(o, 3, 2 * width)});
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << "a width of " << width;
  }
}

}  // namespace
}  // namespace burnish
