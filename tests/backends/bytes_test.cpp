// Matrices in FP8 and INT8, and their products.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/backend_suite.h"
#include "core/arithmetic.h"
#include "ops/fp8.h"
#include "ops/int8.h"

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

TEST(Int8, MixingIsHadamardsMatrixAndValuesRoundToNearestEven) {
  for (unsigned j = 0; j < kMixedValues; ++j) {
    float x[kMixedValues] = {};
    x[j] = std::sqrt(8.0F);
    mix_run(x);
    for (unsigned i = 0; i < kMixedValues; ++i) EXPECT_FLOAT_EQ(x[i], std::popcount(i & j) % 2 == 0 ? 1 : -1);
  }
  EXPECT_EQ(to_int8(-1), 255);
  EXPECT_EQ(from_int8(to_int8(2.5F)), 2);
  EXPECT_EQ(from_int8(to_int8(-3.5F)), -4);
  EXPECT_EQ(from_int8(to_int8(-1e9F)), -127);
}

op::ByteRows blank_rows(Operands& o, ProductFormat format, int64_t rows, int64_t columns) {
  const uint8_t never_written = format == ProductFormat::Int8 ? 0x80 : 0xff;
  return {o.bytes(std::vector<uint8_t>(rows * columns, never_written)).reshape(rows, columns), o.nans_fp32(1, rows),
          format};
}

op::ByteRows encode(Operands& o, ProductFormat format, const Tensor& matrix, bool transpose = false) {
  const op::ByteRows rows = transpose ? blank_rows(o, format, matrix.columns, round_up(matrix.rows, op::kByteMultiple))
                                      : blank_rows(o, format, matrix.rows, matrix.columns);
  o.run(op::EncodeBytes{matrix, rows, transpose});
  return rows;
}

std::string compare_in(const std::vector<ProductFormat>& formats, Backend& backend,
                       const std::function<void(Operands&, ProductFormat)>& run_case) {
  for (const ProductFormat format : formats) {
    const std::string problem = compare_with_reference(backend, DType::BF16, [&](Operands& o) { run_case(o, format); });
    if (!problem.empty()) return std::string(name_of(format)) + ": " + problem;
  }
  return {};
}

#define SKIP_WITHOUT_BYTES() \
  if (byte_formats().empty()) GTEST_SKIP() << "it has neither FP8 nor INT8"

/// Of left rightᵀ, for rows of 32 values.
std::vector<float> product_in(ProductFormat format, Backend& backend, const std::vector<float>& left,
                              const std::vector<float>& right) {
  Operands o(backend, DType::BF16);
  const Tensor output = o.nans_fp32(std::ssize(left) / 32, std::ssize(right) / 32);
  o.run(op::ByteProduct{.left = encode(o, format, o.matrix(output.rows, left)),
                        .right = encode(o, format, o.matrix(output.columns, right)),
                        .output = output});
  return o.read(output);
}

// Unmixed, 1 beside 400 would be a third of a step, and be lost. Mixed, a step is 400 / sqrt(8) / 127, and eight ones
// become one sqrt(8), which is 2.54 steps and so three.
TEST_P(BackendSuite, Int8KeepsSmallValuesBesideALargeOne) {
  if (std::ranges::count(byte_formats(), ProductFormat::Int8) == 0) GTEST_SKIP() << "it has no INT8";
  std::vector<float> left(32, 0);
  left[5] = 400;
  std::fill_n(left.begin() + 16, 8, 1.0F);
  std::vector<float> right(16 * 32, 0);
  right[5] = -2;
  std::fill_n(right.begin() + 32 + 16, 8, 1.0F);
  const std::vector<float> product = product_in(ProductFormat::Int8, backend(), left, right);
  EXPECT_NEAR(product[0], -800, 4);
  EXPECT_NEAR(product[1], 3 * 400 / 127.0, 0.05);
  EXPECT_EQ(product[2], 0);
}

TEST_P(BackendSuite, Int8RefusesASumThatCouldOverflow) {
  if (GetParam().module == "reference" || std::ranges::count(byte_formats(), ProductFormat::Int8) == 0)
    GTEST_SKIP() << "it has no sums in int32";
  const auto reason_at = [&](int64_t depth) {
    const op::ByteRows rows{{.dtype = DType::U8, .rows = 16, .columns = depth}, {}, ProductFormat::Int8};
    return backend().unsupported_reason(op::ByteProduct{rows, rows});
  };
  EXPECT_EQ(reason_at(131072), "");
  EXPECT_TRUE(reason_at(131072 + 16).ends_with("131,072"));
}

// FP8's long sums are made in parts.
TEST_P(BackendSuite, ALongSumOfBytesHasEachTermAndItsBiasOnce) {
  SKIP_WITHOUT_BYTES();
  const auto run_case = [&](Operands& o, ProductFormat format) {
    o.run(op::ByteProduct{.left = encode(o, format, o.random(1, 8208)),
                          .right = encode(o, format, o.random(16, 8208, 0.01F)),
                          .bias = o.random(1, 16),
                          .output = o.nans(1, 16)});
  };
  EXPECT_EQ(compare_in({byte_formats().front()}, backend(), run_case), "");
}

TEST_P(BackendSuite, BytesHideNoNanAndSpreadItToNoOtherRow) {
  SKIP_WITHOUT_BYTES();
  std::vector<float> left(2 * 32, 1);
  left[13] = NAN;
  for (const ProductFormat format : byte_formats()) {
    const std::vector<float> product = product_in(format, backend(), left, std::vector<float>(16 * 32, 1));
    EXPECT_FALSE(std::isfinite(product[0])) << name_of(format);
    EXPECT_NEAR(product[16], 32, 0.3) << name_of(format);
  }
}

TEST_P(BackendSuite, ByteProducts) {
  SKIP_WITHOUT_BYTES();
  struct Shape {
    int64_t tokens, depth, outputs, ranks;
  };
  std::vector<Shape> shapes = {{1, 528, 80, 16}, {130, 48, 80, 80}};
  if (is_fast())
    shapes.insert(shapes.end(), {{1, 24592, 80, 16}, {33, 8192, 80, 32}, {129, 16400, 272, 48}, {2500, 144, 2064, 16}});
  for (const Shape& shape : shapes) {
    const auto run_case = [&](Operands& o, ProductFormat format) {
      const auto [tokens, depth, outputs, ranks] = shape;
      const Tensor input = o.random(tokens, depth, 1e-6F);
      if (tokens > 1) o.write(std::vector<float>(depth), input.slice_rows(1, 1));
      const op::ByteRows left = encode(o, format, input);
      const op::ByteRows right = encode(o, format, o.random(depth, outputs, 1e5F), true);
      const Tensor hidden = o.random(tokens, ranks);
      o.run(op::ByteProduct{.left = left, .right = right, .output = o.nans(tokens, outputs)});
      o.run(op::ByteProduct{
          left, right, o.random(1, outputs), false, o.nans(tokens, outputs), {hidden, o.random(outputs, ranks), true}});
      o.run(op::ByteProduct{left, right, {}, true, o.random(tokens, outputs), {hidden, o.random(ranks, outputs)}});
    };
    EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "") << shape.tokens << " tokens";
  }
}

TEST_P(BackendSuite, BytesFromLongRowsAndColumns) {
  SKIP_WITHOUT_BYTES();
  const auto run_case = [&](Operands& o, ProductFormat format) {
    encode(o, format, o.random(2, 32784));
    encode(o, format, o.random(2100, 16), true);
  };
  EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "");
}

TEST_P(BackendSuite, ByteWeightGradients) {
  SKIP_WITHOUT_BYTES();
  for (const int64_t tokens : {3, 150, 1100}) {
    const auto run_case = [&](Operands& o, ProductFormat format) {
      o.run(op::ByteProduct{.left = encode(o, format, o.random(tokens, 136), true),
                            .right = encode(o, format, o.random(tokens, 48), true),
                            .accumulate = true,
                            .output = o.random_fp32(136, 48, 10)});
    };
    EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "") << tokens << " tokens";
  }
}

TEST_P(BackendSuite, BytesFromQuantizedCodes) {
  SKIP_WITHOUT_BYTES();
  constexpr int64_t kRows = 144;
  constexpr int64_t kColumns = 1040;
  for (const op::Quantization quantization : {op::Quantization{4, 64, true}, {8, 256, false}}) {
    const auto run_case = [&](Operands& o, ProductFormat format) {
      op::Decode decode = o.random_codes(quantization, kRows * kColumns);
      const op::Decode source = decode;
      decode.output = o.nans(kRows, kColumns);
      o.run(decode);
      for (const bool transpose : {false, true}) {
        const op::ByteRows rows =
            transpose ? blank_rows(o, format, kColumns, kRows) : blank_rows(o, format, kRows, kColumns);
        o.run(op::EncodeBytes{decode.output, {.scales = rows.scales, .format = format}, transpose});
        o.run(op::DecodeBytes{source, rows, transpose});
      }
    };
    EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "") << quantization.bits << " bits";
  }
}

// A Linear's projections are decoded side by side, each into its own columns of the transpose.
TEST_P(BackendSuite, BytesFromANarrowProjectionsCodes) {
  SKIP_WITHOUT_BYTES();
  const auto run_case = [&](Operands& o, ProductFormat format) {
    const Tensor codes = blank_rows(o, format, 72, 96).codes;
    const Tensor scales = o.fp32(1, std::vector<float>(72, 0.05F));
    o.run(op::DecodeBytes{o.random_codes({}, 32 * 72), {codes.slice_columns(48, 32), scales, format}, true});
  };
  EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "");
}

TEST_P(BackendSuite, BytesFromGlusAndNorms) {
  SKIP_WITHOUT_BYTES();
  for (const int64_t width : {48, 1040, 21504}) {
    const auto run_case = [&](Operands& o, ProductFormat format) {
      const Tensor gate_up = o.random(3, 2 * width);
      const op::Glu glu{gate_up.slice_columns(0, width), gate_up.slice_columns(width, width), op::Activation::Silu,
                        o.nans(3, width), blank_rows(o, format, 3, width)};
      o.run(op::AddNorm{.input = glu.gate,
                        .norm = {o.random_fp32(1, width), 1, 1e-6F},
                        .output = o.nans(3, width),
                        .encoded = blank_rows(o, format, 3, width)});
      o.run(op::NormBackward{glu.gate,
                             {o.random_fp32(1, width), 1, 1e-6F},
                             glu.up,
                             o.random(3, width),
                             o.nans(3, width),
                             blank_rows(o, format, 3, width)});
      o.run(glu);
      o.run(op::GluBackward{glu, o.random(3, width), glu.gate, glu.up, blank_rows(o, format, 3, 2 * width)});
    };
    EXPECT_EQ(compare_in(byte_formats(), backend(), run_case), "") << "a width of " << width;
  }
}

}  // namespace
}  // namespace burnish
