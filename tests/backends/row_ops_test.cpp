// Ops that work row by row, against the reference.
#include <fmt/core.h>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

constexpr int64_t kRowCounts[] = {1, 3, 33, 65};

op::RmsNorm random_norm(Operands& o, int64_t width, float offset) {
  return {.gain = o.random_fp32(1, width), .gain_offset = offset, .epsilon = 1e-2F};
}

TEST_P(BackendSuite, ZeroFillAndGather) {
  for (const int64_t rows : kRowCounts) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      o.run(op::Zero{o.nans_fp32(1, rows * 7)});
      o.run(op::Zero{o.nans(rows, 48)});
      o.run(op::FillRandom{.target = o.nans(rows, 44), .key = 5, .mean = 1, .deviation = 0.5F});
      o.run(op::Copy{o.random(rows, 24), o.nans(rows, 24)});
      o.run(op::GatherRows{o.random(20, 72), o.random_integers(rows, -1, 19), 2.5F, o.nans(rows, 72)});
    });
  }
}

TEST_P(BackendSuite, AGatherOfWideRows) {
  for (const int columns : {1032, 16392}) {
    expect_matches(std::to_string(columns), [&](Operands& o) {
      o.run(op::GatherRows{.source = o.random(3, columns),
                           .indices = o.integers({2, 0, 1}),
                           .output = o.nans(2, columns),
                           .starts = o.integers({0, 2, 3})});
    });
  }
}

TEST_P(BackendSuite, AGatherSumsRowsAndScalesEach) {
  for_each_type([](Operands& o) {
    std::vector<float> values(3 * 8UL);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i < 8 ? 1.0F : i < 16 ? 2.0F : 4.0F;
    const op::GatherRows gather{.source = o.matrix(3, values),
                                .indices = o.integers({2, 0, -1, 2, 1}),
                                .scale = 2,
                                .output = o.nans(3, 8),
                                .scales = o.fp32(1, {1, 5, -0.5F}),
                                .starts = o.integers({0, 4, 4, 5})};
    o.run(gather);
    std::vector<float> expected(3 * 8UL);
    std::fill_n(expected.begin(), 8, 18);
    std::fill_n(expected.begin() + 16, 8, -2);
    EXPECT_EQ(o.read(gather.output), expected);
  });
}

TEST_P(BackendSuite, CopiesOfRaggedOrUnalignedRows) {
  expect_matches("from fp32", [](Operands& o) {
    o.run(op::Copy{o.random_fp32(70, 3), o.nans(70, 3)});
    o.run(op::Copy{o.random_fp32(1, 12), o.nans(1, 12)});
    o.run(op::Copy{o.random_fp32(1, 49).slice_columns(1, 48).reshape(3, 16), o.nans(3, 16)});
  });
}

TEST_P(BackendSuite, Add) {
  for (const auto& [rows, width] : {std::pair(1, 8), {3, 1032}, {33, 40}}) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      o.run(op::Add{o.random(rows, width), o.random(rows, width)});
      o.run(op::Add{o.random(rows, width), o.random_fp32(rows, width)});
      o.run(op::Add{o.random_fp32(rows, width), o.random(rows, width)});
    });
  }
}

TEST_P(BackendSuite, Rearrange) {
  // A chunk each that is moved, summed, empty, moved by less than a chunk, reversed, and made of unlike sums.
  std::vector<int32_t> starts = {0};
  std::vector<int32_t> sources;
  for (int32_t column = 0; column < 48; ++column) {
    const int32_t i = column % 8;
    const std::vector<int32_t> kinds[] = {{16 + i}, {i, 24 + i, 8 + i}, {}, {4 + i}, {31 - i}, std::vector(i % 3, i)};
    sources.insert(sources.end(), kinds[column / 8].begin(), kinds[column / 8].end());
    starts.push_back(static_cast<int32_t>(sources.size()));
  }
  for (const int64_t rows : kRowCounts) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      o.run(op::Rearrange{o.random(rows, 32), o.integers(starts), o.integers(sources), o.nans(rows, 48)});
    });
  }
}

TEST_P(BackendSuite, Decode) {
  for (const int64_t rows : kRowCounts) {
    for (const op::Quantization format : {op::Quantization{4, 64, true}, {4, 256, false}, {8, 64, false}}) {
      expect_matches(fmt::format("{} rows of {} bits", rows, format.bits), [&](Operands& o) {
        op::Decode decode = o.random_codes(format, rows * 1048);
        decode.output = o.nans(rows, 1048);
        o.run(decode);
      });
    }
  }
}

TEST_P(BackendSuite, AdamWWithCodedMoments) {
  for (const int64_t count : {1, 300, 5121}) {
    expect_matches(fmt::format("{} values", count), [&](Operands& o) {
      const std::vector<float> scales((count + 255) / 256, 2);
      o.run(op::AdamW{o.random_fp32(1, count, 0.1F), o.random_fp32(1, count), o.random_bytes(count),
                      o.random_bytes(count), o.fp32(1, scales), o.fp32(1, scales), 0.5, 0.1, 0.9, 0.999, 1e-2, 0.3, 7});
    });
  }
}

TEST_P(BackendSuite, AdamWInBf16) {
  constexpr int64_t kCount = 5128;
  expect_matches("without masters", [](Operands& o) {
    if (o.dtype() != DType::BF16) return;
    const std::vector<float> scales((kCount + 255) / 256, 2);
    for (const Tensor& values : {o.random(1, kCount, 0.1F), o.random_fp32(1, kCount, 0.1F)}) {
      o.run(op::AdamW{values,
                      o.random_fp32(1, kCount),
                      o.random(1, kCount),
                      o.matrix(1, std::vector<float>(kCount, 0.5F)),
                      {},
                      {},
                      0.5,
                      0.1,
                      0.9,
                      0.9,
                      1e-2,
                      0.3,
                      7});
    }
    for (const auto& [first, count] : {std::pair(0, 12), {2, 16}}) {  // A ragged vector, and an unaligned one.
      const Tensor variance = o.matrix(1, std::vector<float>(count, 0.5F));
      o.run(op::AdamW{o.random(1, count, 0.1F),
                      o.random_fp32(1, 18).slice_columns(first, count),
                      o.random(1, count),
                      variance,
                      {},
                      {},
                      0.5,
                      0.1,
                      0.9,
                      0.9,
                      1e-2,
                      0.3,
                      7});
    }
    o.run(op::AdamW{o.random(1, kCount, 0.1F), o.random_fp32(1, kCount), o.random_bytes(kCount), o.random_bytes(kCount),
                    o.fp32(1, scales), o.fp32(1, scales), 0.5, 0.1, 0.9, 0.999, 1e-2, 0.3, 7});
  });
}

TEST_P(BackendSuite, Norms) {
  const std::pair<int64_t, int64_t> shapes[] = {{1, 8}, {3, 5376}, {33, 576}, {65, 64}, {5, 2560}, {2, 20000}};
  for (const auto& [rows, width] : shapes) {
    expect_matches(fmt::format("{} x {}", rows, width), [&](Operands& o) {
      const Tensor x = o.random(rows, width, 0.3F);
      const op::RmsNorm norm = random_norm(o, width, rows % 2);
      o.run(op::AddNorm{.input = x, .norm = norm, .output = o.nans(rows, width)});
      o.run(op::AddNorm{x, o.random(rows, width), o.nans(rows, width), norm, o.nans(rows, width)});
      o.run(op::NormBackward{
          .input = x, .norm = norm, .d_output = o.random(rows, width), .d_input = o.nans(rows, width)});
      const Tensor d_bypass = o.random(rows, width);
      o.run(op::NormBackward{x, norm, o.random(rows, width), d_bypass, d_bypass});
      if (rows > 3) return;
      const Tensor scale = o.fp32(1, {0.75F});
      for (const op::RmsNorm& scaled_norm : {norm, op::RmsNorm{}}) {
        o.run(op::AddNorm{x, o.random(rows, width), o.nans(rows, width), scaled_norm, o.nans(rows, width), {}, scale});
        o.run(op::NormBackward{
            x, scaled_norm, o.random(rows, width), o.random(rows, width), o.nans(rows, width), {}, scale});
      }
    });
  }
}

TEST_P(BackendSuite, ANormWithoutAGainOnlyAdds) {
  for_each_type([](Operands& o) {
    const Tensor x = o.matrix(1, {1, 2, 3, 4, 5, 6, 7, 8});
    const Tensor sum = o.nans(1, 8);
    o.run(op::AddNorm{.input = x, .output = sum});
    EXPECT_EQ(o.read(sum), o.read(x));
    o.run(op::AddNorm{.input = x, .addend = x, .sum = sum, .output = sum});
    EXPECT_EQ(o.read(sum), (std::vector<float>{2, 4, 6, 8, 10, 12, 14, 16}));
    o.run(op::NormBackward{.input = x, .d_output = sum, .d_bypass = x, .d_input = sum});
    EXPECT_EQ(o.read(sum), (std::vector<float>{3, 6, 9, 12, 15, 18, 21, 24}));
  });
}

TEST_P(BackendSuite, Rope) {
  const std::pair<int64_t, int64_t> shapes[] = {{1, 16}, {3, 256}, {33, 128}, {65, 64}, {5, 96}, {2, 80}, {2, 512}};
  for (const auto& [rows, size] : shapes) {
    for (const bool norms : {false, true}) {
      expect_matches(fmt::format("{} rows, head size {}, norms {}", rows, size, norms), [&](Operands& o) {
        op::Rope rope{.input = o.random(rows, 5 * size),
                      .positions = o.random_integers(rows, 0, 49),
                      .rotations = o.random_fp32(50, size),
                      .query_heads = 3};
        rope.output = norms ? o.nans(rows, 5 * size) : rope.input;
        if (norms) {
          rope.query_norm = random_norm(o, size, 1);
          rope.key_norm = random_norm(o, size, 1);
        }
        o.run(rope);
        o.run(op::RopeBackward{rope, o.random(rows, 5 * size)});
      });
    }
  }
}

TEST_P(BackendSuite, RopeOnPartOfEachHead) {
  expect_matches("96 of 128", [](Operands& o) {
    const Tensor heads = o.random(33, 5 * 128);
    const op::Rope rope{.input = heads,
                        .positions = o.random_integers(33, 0, 49),
                        .rotations = o.random_fp32(50, 96),
                        .query_heads = 3,
                        .output = heads,
                        .unrotated = 32};
    o.run(rope);
    o.run(op::RopeBackward{rope, o.random(33, 5 * 128)});
  });
}

TEST_P(BackendSuite, RopeWithNormsOnPartOfEachHead) {
  for (const auto& [rotated, size] : {std::pair(64, 256), {16, 32}, {32, 80}, {128, 512}}) {
    for (const int64_t key_heads : {0, 2}) {
      expect_matches(fmt::format("{} of {}, {} key heads", rotated, size, key_heads), [&](Operands& o) {
        const int64_t width = (5 + key_heads) * size;
        const op::Rope rope{.input = o.random(3, width),
                            .positions = o.random_integers(3, 0, 9),
                            .rotations = o.random_fp32(10, rotated),
                            .query_heads = 5,
                            .query_norm = random_norm(o, size, 1),
                            .key_norm = random_norm(o, size, 0),
                            .output = o.nans(3, width),
                            .unrotated = size - rotated};
        o.run(rope);
        o.run(op::RopeBackward{rope, o.random(3, width)});
      });
    }
  }
}

TEST_P(BackendSuite, Dora) {
  for (const int64_t rows : kRowCounts) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      const int64_t width = rows == 3 ? 1032 : 40;
      o.run(op::RowNorms{o.random(rows, width), o.random(rows, width), 2, o.nans_fp32(1, rows)});
      o.run(op::RowNorms{o.random(rows, width), o.random(rows, width), 0.5F, o.nans_fp32(1, rows),
                         o.random_fp32(1, rows), o.nans_fp32(1, rows)});
      o.run(op::ScaleColumns{o.random(rows, width), o.random_fp32(1, width), rows > 3 ? o.random(1, width) : Tensor{},
                             o.nans(rows, width)});
      std::vector<float> norms(width, 4);
      norms[5] = 0.5F;
      o.run(op::SumRows{o.random(rows, width), o.random(rows, width), 0, o.random_fp32(1, width), o.fp32(1, norms)});
    });
  }
}

TEST_P(BackendSuite, DoraAndBiasesOfAFewColumns) {
  for (const auto& [rows, width] : {std::pair(300, 1), {3, 12}}) {
    expect_matches(fmt::format("{} x {}", rows, width), [&](Operands& o) {
      o.run(op::ScaleColumns{o.random(rows, width), o.random_fp32(1, width), o.random(1, width), o.nans(rows, width)});
      o.run(op::SumRows{.values = o.random(rows, width), .total = o.random_fp32(1, width)});
      o.run(op::SumRows{o.random(rows, width), o.random(rows, width), 0, o.random_fp32(1, width),
                        o.fp32(1, std::vector<float>(width, 4))});
    });
  }
}

TEST_P(BackendSuite, Glu) {
  for (const int64_t rows : kRowCounts) {
    for (const auto activation : {op::Activation::Silu, op::Activation::GeluTanh, op::Activation::Sigmoid}) {
      expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
        const int64_t width = rows == 3 ? 4104 : 88;
        const Tensor fused = o.random(rows, 2 * width, rows == 33 ? 60 : 2);  // Large values overflow a careless exp.
        const op::Glu glu{fused.slice_columns(0, width), fused.slice_columns(width, width), activation,
                          o.nans(rows, width)};
        o.run(glu);
        o.run(op::GluBackward{glu, o.random(rows, width), glu.gate, glu.up});
      });
    }
  }
}

TEST_P(BackendSuite, CrossEntropy) {
  const std::pair<int64_t, int32_t> shapes[] = {{1, 5}, {3, 50257}, {33, 259}, {65, 64}, {2, 262208}};
  for (const auto& [rows, vocabulary] : shapes) {
    expect_matches(fmt::format("{} x {}", rows, vocabulary), [&](Operands& o) {
      const Tensor targets = o.random_integers(rows, 0, vocabulary - 1);
      o.run(op::CrossEntropy{
          .logits = o.random(rows, vocabulary, 40), .targets = targets, .log_probs = o.nans_fp32(1, rows)});
      o.run(op::CrossEntropy{o.random(rows, vocabulary, 3), targets, o.random_fp32(1, rows), o.nans_fp32(1, rows)});
    });
  }
}

TEST_P(BackendSuite, CappedCrossEntropy) {
  for (const auto& [vocabulary, deviation] : {std::pair(5, 1.0F), {259, 15.0F}, {4101, 3.0F}, {64, 2000.0F}}) {
    expect_matches(fmt::format("{} logits", vocabulary), [&](Operands& o) {
      const Tensor targets = o.random_integers(3, 0, vocabulary - 1);
      o.run(op::CrossEntropy{o.random(3, vocabulary, deviation), targets, {}, o.nans_fp32(1, 3), 30});
      o.run(op::CrossEntropy{o.random(3, vocabulary, std::min(deviation, 15.0F)), targets, o.random_fp32(1, 3),
                             o.nans_fp32(1, 3), 30});
    });
  }
}

TEST_P(BackendSuite, CrossEntropyAtATemperature) {
  for (const auto& [vocabulary, cap] : {std::pair(5, 0.0F), {259, 30.0F}, {4101, 0.0F}}) {
    expect_matches(fmt::format("{} logits", vocabulary), [&](Operands& o) {
      o.run(op::CrossEntropy{o.random(3, vocabulary, 3), o.random_integers(3, 0, vocabulary - 1), o.random_fp32(1, 3),
                             o.nans_fp32(1, 3), cap, 1.4F, o.nans_fp32(1, 3)});
    });
  }
  for_each_type([](Operands& o) {  // The probabilities are 0.982 and 0.018.
    const op::CrossEntropy loss{o.matrix(1, {2, 0}), o.integers({0}), {}, o.nans_fp32(1, 1), 0, 2, o.nans_fp32(1, 1)};
    o.run(loss);
    EXPECT_NEAR(o.read(loss.log_probs)[0], -0.01815, 1e-5);
    EXPECT_NEAR(o.read(loss.entropies)[0], 0.09009, 1e-5);
  });
}

// On sm_90, eight blocks share such a row. Its target may lie at either end, or be so nearly certain that 1 - p would
// be lost if p were rounded to bf16.
TEST_P(BackendSuite, CrossEntropyOfLongRows) {
  if (!is_fast()) GTEST_SKIP() << "only a real device divides a row";
  for (const auto& [vocabulary, cap] : {std::pair(65544, 30.0F), {151936, 0.0F}, {262144, 30.0F}}) {
    expect_matches(fmt::format("{} logits", vocabulary), [&](Operands& o) {
      const Tensor targets = o.integers({0, vocabulary - 1, vocabulary / 8, 40003});
      for (const float sharpness : {1.0F, 1.4F}) {
        const Tensor logits = o.random(4, vocabulary, 3);
        o.write({logits.dtype == DType::BF16 ? 21.0F : 12.0F}, logits.slice_rows(3, 1).slice_columns(40003, 1));
        o.run(op::CrossEntropy{logits, targets, {}, o.nans_fp32(1, 4), cap, sharpness});
        o.run(op::CrossEntropy{logits, targets, o.random_fp32(1, 4), o.nans_fp32(1, 4), cap, sharpness,
                               o.nans_fp32(1, 4)});
      }
    });
  }
}

TEST_P(BackendSuite, GradientsOfTheModelsOwnParameters) {
  for (const int64_t rows : {1, 33, 65, 900}) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      const int64_t width = rows == 33 ? 1032 : 24;
      o.run(op::Copy{o.random_fp32(rows, width), o.nans(rows, width)});
      o.run(op::WeightGradient{o.random(rows, 67), o.random(rows, width), o.random_fp32(67, width)});
      o.run(op::ScatterRows{o.random(rows, width), o.random_integers(rows, 0, 29), 2.5F, o.random_fp32(40, width)});
      o.run(op::ScatterRows{o.random(rows, width), o.random_integers(rows, 0, 29), 1, o.random_fp32(4, width), 20});
      o.run(op::SumRows{.values = o.random(rows, width), .total = o.random_fp32(1, width)});
      o.run(op::SumRows{o.random(rows, width), o.random(rows, width, 0.2F), 1e-2F, o.random_fp32(1, width / 3)});
    });
  }
}

TEST_P(BackendSuite, SumAndAdamW) {
  for (const int64_t count : {1, 65, 70001}) {
    expect_matches(fmt::format("{} values", count), [&](Operands& o) {
      o.run(op::Sum{.input = o.random_fp32(1, count), .squares = true, .total = o.fp32(1, {2})});
      o.run(op::Sum{.input = o.random(3, count), .total = o.fp32(1, {1000})});
      op::AdamW adamw{.values = o.random_fp32(1, count, 0.1F),
                      .mean = o.fp32(1, std::vector<float>(count)),
                      .variance = o.fp32(1, std::vector<float>(count)),
                      .gradient_scale = 0.5,
                      .rate = 0.1,
                      .beta1 = 0.9,
                      .beta2 = 0.999,
                      .epsilon = 1e-2,
                      .weight_decay = 0.3};
      for (; adamw.step <= 2; ++adamw.step) {
        adamw.gradients = o.random_fp32(1, count);
        o.run(adamw);
      }
    });
  }
}

}  // namespace
}  // namespace burnish
