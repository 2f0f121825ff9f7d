#include "weights/quantizer.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "support/testing.h"
#include "weights/base_weights.h"
#include "weights/configs.h"
#include "weights/merged_tensor.h"
#include "weights/stored_model.h"

namespace burnish {
namespace {

class Quantizer : public testing::Test {
 protected:
  /// In a file, since the quantiser drops the pages that it has read.
  const StoredTensor& stored(const std::vector<float>& values, int64_t rows = 1) {
    const auto path = folder.path() / std::to_string(files.size());
    save_tensors(path, {{"w", {{rows, std::ssize(values) / rows}, values}}});
    return *files.emplace_back(Safetensors::open_file(path)).find("w");
  }

  static std::vector<float> decoded(const QuantizedMatrix& matrix, size_t count) {
    std::vector<float> values(count);
    matrix.decode(0, values);
    return values;
  }

  TemporaryFolder folder;
  std::list<Safetensors> files;
};

TEST_F(Quantizer, PutsTheHighCodeFirstAndKeepsZeroAndTheLargestValueExact) {
  const std::vector<float> values{-2, 2, 0, 0.9F, -1};
  const QuantizedMatrix matrix = quantize(stored(values), quantization_in(4, false), 1);
  EXPECT_EQ(matrix.codes, (std::vector<uint8_t>{0x0f, 0x7c, 0x27}));
  EXPECT_EQ(decoded(matrix, 3), (std::vector<float>{-2, 2, 0}));
  EXPECT_EQ(decoded(quantize(stored(values), quantization_in(8), 1), 3), (std::vector<float>{-2, 2, 0}));
}

TEST_F(Quantizer, StaysWithinHalfAStepOnAnyNumberOfThreads) {
  std::vector<float> values(600'001);
  for (size_t i = 64; i < values.size(); ++i) values[i] = static_cast<float>(std::sin(i));
  const StoredTensor& tensor = stored(values);
  for (const auto& [bits, half_step] : {std::pair{4, 0.16}, {8, 0.00394}}) {
    const auto result = decoded(quantize(tensor, quantization_in(bits), 1), values.size());
    EXPECT_TRUE(result == decoded(quantize(tensor, quantization_in(bits), 3), values.size()));
    EXPECT_TRUE(
        std::ranges::equal(result, values, [most = half_step](float a, float b) { return std::abs(a - b) < most; }));
  }
  values.back() = NAN;
  EXPECT_TRUE(is_refused([&] { quantize(stored(values), quantization_in(4), 3); }, {"NaN"}));
}

TEST_F(Quantizer, LoadsWhatItMakes) {
  const ModelConfig config = tiny_config("llama");
  const TestTensors tensors = tensors_of({.decoder = config.decoder}, kTextLayout, false);
  save_tensors(folder.path() / kWeightsFile, tensors);
  ModelOnHost host({.decoder = config.decoder, .quantized = all_projections_in(quantization_in(4), config.decoder)});
  const BaseWeights weights(folder.path(), config);
  weights.load(host.decoder.parameters(), host.backend, host.model.quantized, 2);

  const QuantizedMatrix matrix =
      quantize(*weights.file().find("model.layers.1.mlp.up_proj.weight"), quantization_in(4), 1);
  int parts = 0;
  for (const Parameter& parameter : host.decoder.parameters().all()) {
    if (parameter.site != Site{1, paths::kUp}) continue;
    std::vector<std::byte> bytes(parameter.value.bytes());
    host.backend.download(parameter.value, bytes.data());
    parts += std::ranges::equal(bytes, matrix.bytes_of(parameter.role)) ? 1 : 0;
  }
  EXPECT_EQ(parts, 6);
}

/// Neither size is a multiple of a strip's width or of a task's rows.
TEST_F(Quantizer, AMergedTensorIsTheDecodedBasePlusTheScaledProduct) {
  constexpr int64_t kRows = 19;
  constexpr int64_t kColumns = 37;
  std::vector<float> base(kRows * kColumns);
  std::vector<float> a(2 * kColumns);
  std::vector<float> b(kRows * 2);
  for (auto* values : {&base, &a, &b}) std::iota(values->begin(), values->end(), -20.0F);
  MergedTensor tensor{.name = "w", .shape = {kRows, kColumns}, .base = &stored(base, kRows)};
  tensor.rounded = std::make_shared<RoundedMatrix>(quantization_in(4));
  tensor.rounded->add_piece(*tensor.base);
  tensor.change = {.a = &stored(a, 2), .b = &stored(b, kRows), .scale = 0.5F};

  std::vector<float> expected = decoded(quantize(*tensor.base, quantization_in(4), 1), base.size());
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const int64_t row = i / kColumns;
    expected[i] += 0.5F * (b[2 * row] * a[i % kColumns] + b[2 * row + 1] * a[kColumns + i % kColumns]);
  }
  for (const auto& [dtype, error] : {std::pair{DType::F32, 0.0}, {DType::F16, 0x1p-11}, {DType::BF16, 0x1p-8}}) {
    tensor.dtype = dtype;
    tensor.write_values(*real_file_system().create(folder.path() / "merged"), 2);
    const std::string bytes = read_file(folder.path() / "merged");
    ASSERT_EQ(bytes.size(), expected.size() * size_of(dtype));
    std::vector<float> result(expected.size());
    convert_values(bytes.data(), dtype, result.data(), DType::F32, std::ssize(result));
    for (size_t i = 0; i < result.size(); ++i) ASSERT_NEAR(result[i], expected[i], error * std::abs(expected[i])) << i;
  }

  tensor.dtype = DType::F16;
  tensor.change.scale = 1000;
  EXPECT_TRUE(is_refused([&] { tensor.write_values(*real_file_system().create(folder.path() / "merged"), 2); },
                         {"infinity in fp16"}));
}

}  // namespace
}  // namespace burnish
