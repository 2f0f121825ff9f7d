// A vision tower's own ops, and the decoder's ops at a tower's widths.
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "backends/backend_suite.h"
#include "ops/cost.h"

namespace burnish {
namespace {

/// To within a rounding of the compute type.
void expect_values(Operands& o, const Tensor& tensor, const std::vector<double>& expected) {
  const std::vector<float> actual = o.read(tensor);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_NEAR(actual[i], expected[i], (o.dtype() == DType::F32 ? 1e-5 : 4e-3) * std::abs(expected[i]) + 1e-6) << i;
}

// On a GPU, these rows have a group each, a block each, and more chunks than the registers hold.
TEST_P(BackendSuite, LayerNorm) {
  for (const auto& [rows, width] : {std::pair(5, 8), {3, 768}, {2, 1152}, {1, 16392}}) {
    expect_matches(fmt::format("{} x {}", rows, width), [&](Operands& o) {
      const op::LayerNorm norm{o.nans(rows, width), o.random_fp32(1, width), o.random_fp32(1, width), 0.1F,
                               o.nans(rows, width)};
      std::vector<float> input = o.read(o.random(rows, width));
      for (float& value : input) value += 2;
      o.write(input, norm.input);
      o.run(norm);
      o.run(op::LayerNormBackward{norm, o.random(rows, width), o.nans(rows, width)});
      const Tensor gradient = o.random(rows, width);
      o.run(op::LayerNormBackward{norm, gradient, gradient, o.nans(rows, width)});
    });
  }
}

// The mean is 32,768 and the deviation 256, so n is 1 or -1. The means of g and of g * n are both 256.
TEST_P(BackendSuite, LayerNormOfTwoValuesAroundALargeMean) {
  for_each_type([](Operands& o) {
    const op::LayerNorm norm{.input = o.matrix(1, {33024, 32512, 33024, 32512, 33024, 32512, 33024, 32512}),
                             .gain = o.fp32(1, {2, 2, 1, 1, 1, 1, 1, 1}),
                             .bias = o.fp32(1, {0, 0, 0, 0, 5, 5, 5, 5}),
                             .output = o.nans(1, 8)};
    o.run(norm);
    expect_values(o, norm.output, {2, -2, 1, -1, 6, 4, 6, 4});
    const op::LayerNormBackward backward{norm, o.matrix(1, {1024, 0, 0, 0, 0, 0, 0, 0}), o.nans(1, 8), o.nans(1, 8)};
    o.run(backward);
    expect_values(o, backward.d_input, {6, 0, -2, 0, -2, 0, -2, 0});
    expect_values(o, backward.gain_terms, {1024, 0, 0, 0, 0, 0, 0, 0});
  });
}

TEST_P(BackendSuite, GeluClampAndStandardize) {
  for (const auto& [rows, width] : {std::pair(5, 24), {2, 1032}}) {
    expect_matches(fmt::format("{} x {}", rows, width), [&](Operands& o) {
      const auto random = [&] { return o.random(rows, width, 2); };
      for (const bool is_exact : {false, true}) {
        const op::Gelu gelu{random(), is_exact, o.nans(rows, width)};
        o.run(gelu);
        const Tensor gradient = random();
        o.run(op::GeluBackward{gelu, gradient, is_exact ? gradient : o.nans(rows, width)});
      }
      const op::Clamp clamp{random(), o.fp32(1, {-0.7F}), o.fp32(1, {1.3F}), o.nans(rows, width)};
      o.run(clamp);
      o.run(op::ClampBackward{clamp, random()});
      o.run(op::Standardize{random(), 3, o.random_fp32(1, width), o.random_fp32(1, width), o.nans(rows, width)});
      const Tensor in_place = random();
      o.run(op::Clamp{in_place, clamp.low, clamp.high, in_place});
      o.run(op::Standardize{in_place, 0.5F, {}, o.random_fp32(1, width), in_place});
    });
  }
}

// From a table of the normal distribution. At -3, the approximation is a tenth lower.
TEST_P(BackendSuite, GeluIsExactOnlyIfAsked) {
  for_each_type([](Operands& o) {
    op::Gelu gelu{o.matrix(1, {0, 1, -1, 2, -3, 256, -256, -0x1p40F}), true, o.nans(1, 8)};
    o.run(gelu);
    expect_values(o, gelu.output, {0, 0.841345, -0.158655, 1.9545, -0.0040497, 256, 0, 0});
    const Tensor gradient = o.matrix(1, std::vector<float>(8, 1));
    o.run(op::GeluBackward{gelu, gradient, gradient});
    expect_values(o, gradient, {0.5, 1.083315, -0.0833155, 1.085232, -0.0119456, 1, 0, 0});
    gelu.is_exact = false;
    o.run(gelu);
    expect_values(o, gelu.output, {0, 0.841192, -0.158808, 1.954598, -0.0036374, 256, 0, 0});
  });
}

TEST_P(BackendSuite, AClampKeepsNanAndPassesTheGradientAtItsBounds) {
  for_each_type([](Operands& o) {
    op::Clamp clamp{o.matrix(1, {-INFINITY, -3, -2, 0, 4, 5, 256, NAN}), o.fp32(1, {-2}), o.fp32(1, {4}), o.nans(1, 8)};
    o.run(clamp);
    expect_values(o, clamp.output.slice_columns(0, 7), {-2, -2, -2, 0, 4, 4, 4});
    EXPECT_TRUE(std::isnan(o.read(clamp.output)[7]));
    const Tensor gradient = o.matrix(1, {1, 2, 3, 4, 5, 6, 7, 8});
    o.run(op::ClampBackward{clamp, gradient});
    expect_values(o, gradient, {0, 0, 3, 4, 5, 0, 0, 8});
    clamp.high = o.fp32(1, {INFINITY});
    o.run(clamp);
    expect_values(o, clamp.output.slice_columns(0, 7), {-2, -2, -2, 0, 4, 5, 256});
  });
}

TEST_P(BackendSuite, StandardizeScalesBeforeItShifts) {
  for_each_type([](Operands& o) {
    const op::Standardize standardize{o.matrix(1, {1, 2, 3, 4, 5, 6, 7, 8}), 2, o.fp32(1, {0, 1, 0, 1, 0, 1, 0, 20}),
                                      o.fp32(1, {1, 1, 3, 3, -1, -1, 0, 0.5F}), o.nans(1, 8)};
    o.run(standardize);
    expect_values(o, standardize.output, {2, 3, 18, 21, -10, -11, 0, -2});
  });
}

// Patches of 14 x 14 pixels are padded to 592 values, and SigLIP's MLP has 4,304. Neither is a multiple of 32.
TEST_P(BackendSuite, ADecodersOpsAtATowersWidths) {
  for (const int32_t width : is_fast() ? std::vector{592, 768, 1024, 1152, 1536, 4304, 6912} : std::vector{592}) {
    expect_matches(std::to_string(width), [&](Operands& o) {
      for (const auto& [inputs, outputs] : {std::pair(width, 8), {8, width}}) {
        const op::Linear linear{.input = o.random(4, inputs),
                                .weight = o.random(outputs, inputs),
                                .bias = o.random(1, outputs),
                                .output = o.nans(4, outputs)};
        const Tensor d_output = o.random(4, outputs);
        o.run(linear);
        o.run(op::LinearBackward{linear, d_output, {}, o.nans(4, inputs)});
        o.run(op::WeightGradient{d_output, linear.input, o.random_fp32(outputs, inputs)});
      }
      o.run(op::GatherRows{.source = o.random(3, width),
                           .indices = o.integers({2, 0, 1}),
                           .output = o.nans(2, width),
                           .starts = o.integers({0, 2, 3})});
      o.run(op::SumRows{.values = o.random(3, width), .total = o.random_fp32(1, width)});
      std::vector<int32_t> starts(width + 1);
      std::iota(starts.begin(), starts.end(), 0);
      o.run(op::Rearrange{o.random(3, width), o.integers(starts), o.random_integers(width, 0, width - 1),
                          o.nans(3, width)});
    });
  }
}

Tensor unread_matrix(DType dtype, int64_t rows, int64_t columns) {
  static int unread = 0;
  return {&unread, dtype, rows, columns, columns};
}

TEST(TowerOps, AttentionWithinAnImageCostsTheWholeSquare) {
  constexpr int64_t kPatches = 4096;
  const Tensor heads = unread_matrix(DType::BF16, kPatches, 1152);
  const op::Attention attention{.query = heads,
                                .key = heads,
                                .offsets = unread_matrix(DType::I32, 1, 2),
                                .head_size = 72,
                                .window = op::kNoWindow,
                                .total_ahead = kPatches * (kPatches - 1) / 2};
  constexpr double kProductFlops = 2.0 * kPatches * kPatches * 1152;
  EXPECT_EQ(cost_of(attention).flops, 2 * kProductFlops);
  EXPECT_EQ(cost_of(op::AttentionBackward{attention}).flops, 5 * kProductFlops);
}

TEST(TowerOps, EachCostsTheMatricesThatItReadsAndWrites) {
  const Tensor x = unread_matrix(DType::BF16, 10, 50);
  const op::LayerNorm norm{.input = x, .output = x};
  const op::Gelu gelu{.input = x, .output = x};
  const op::Clamp clamp{.input = x, .output = x};
  const std::pair<Op, int> counts[] = {{norm, 2},
                                       {op::LayerNormBackward{norm, x, x}, 3},
                                       {op::LayerNormBackward{norm, x, x, x}, 4},
                                       {gelu, 2},
                                       {op::GeluBackward{gelu, x, x}, 3},
                                       {clamp, 2},
                                       {op::ClampBackward{clamp, x}, 3},
                                       {op::Standardize{.input = x, .output = x}, 2}};
  for (const auto& [op, matrices] : counts) EXPECT_EQ(cost_of(op).bytes, 1000 * matrices) << name_of(op);
}

// `reference_ops` takes a forward op's name for both.
TEST(TowerOps, ABackwardOpKnowsItsForwardOpsName) {
  EXPECT_EQ(forward_name(name_of(op::LayerNormBackward{})), "layer_norm");
  EXPECT_EQ(forward_name(name_of(op::GeluBackward{})), "gelu");
  EXPECT_EQ(forward_name(name_of(op::ClampBackward{})), "clamp");
}

}  // namespace
}  // namespace burnish
