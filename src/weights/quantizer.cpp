// Each rounding here is the one that bitsandbytes makes on a CPU, so that the bytes are the same.
#include "weights/quantizer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/parallel.h"
#include "ops/quantized.h"
#include "weights/stored_values.h"

namespace burnish {
namespace {

constexpr int64_t kBlock = quantization_in(4).block_size;
constexpr int64_t kBlocksPerTask = 4096;
constexpr float kLeastScale = 1e-38F;  // Its inverse is finite.

/// Quantiles of the normal distribution, with an exact zero (Dettmers et al., 2023).
constexpr std::array kNf4 = {-1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                             -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
                             0.440709829F,   0.562617004F,  0.722956836F,  1.0F};

/// Code c stands for (c - 128) / 127, so that zero and both ends are exact. Code 0 is not used.
constexpr int kLinearZero = 128;
constexpr float kLinearSteps = 127;

std::vector<float> linear_values() {
  std::vector<float> values(256);
  for (int code = 0; code < std::ssize(values); ++code)
    values[code] = static_cast<float>(code - kLinearZero) / kLinearSteps;
  return values;
}

/// The "dynamic" type (Dettmers, 2016), sorted: 0, 1, and for each of seven decades, with either sign, the middles of
/// 2^decade equal parts of [0.1, 1] times 10^(decade - 6).
std::vector<float> dynamic_values() {
  std::vector<float> values{0, 1};
  for (int decade = 0; decade < 7; ++decade) {
    const int parts = 1 << decade;
    const float step = (1 - 0.1F) / static_cast<float>(parts);
    const auto edge = [&](int i) {
      return 2 * i < parts ? std::fma(step, static_cast<float>(i), 0.1F)
                           : std::fma(step, static_cast<float>(i - parts), 1.0F);
    };
    for (int i = 0; i < parts; ++i) {
      const float value = static_cast<float>(std::pow(10, decade - 6)) * ((edge(i) + edge(i + 1)) / 2);
      values.insert(values.end(), {value, -value});
    }
  }
  std::ranges::sort(values);
  return values;
}

// The loops over a block have a fixed length and no branches, so that compilers turn them into vector code.
using Block = std::array<float, kBlock>;
using BlockCodes = std::array<int32_t, kBlock>;

/// Compares bits, so that a NaN wins.
float largest_magnitude(const Block& values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

void write_nf4_codes(const Block& units, uint8_t* bytes) {
  BlockCodes codes{};
  for (int i = 0; i < kBlock; ++i) {
#pragma GCC unroll 15
    for (size_t code = 1; code < kNf4.size(); ++code) codes[i] += units[i] > (kNf4[code - 1] + kNf4[code]) / 2 ? 1 : 0;
  }
  for (int64_t i = 0; i < kBlock / 2; ++i) bytes[i] = static_cast<uint8_t>(codes[2 * i] << 4 | codes[2 * i + 1]);
}

void write_linear_codes(const Block& units, uint8_t* bytes) {
  BlockCodes codes{};
  for (int i = 0; i < kBlock; ++i) codes[i] = static_cast<int32_t>(units[i] * kLinearSteps + (kLinearZero + 0.5F));
  for (int i = 0; i < kBlock; ++i) bytes[i] = static_cast<uint8_t>(codes[i]);
}

/// Block `own_index` of the tensor is block `index` of the matrix.
void quantize_block(const StoredTensor& tensor, int64_t own_index, int64_t index, QuantizedMatrix& matrix) {
  const int64_t count = std::min(kBlock, count_of(tensor) - own_index * kBlock);
  Block values{};
  read_values(tensor, own_index * kBlock, std::span(values).first(count));
  const float largest = largest_magnitude(values);
  if (!std::isfinite(largest)) refuse("{}: a weight is NaN or infinite; download or make the model again", tensor.file);

  const float divisor = std::max(largest, kLeastScale);
  if (count == kBlock) {
    const float inverse = 1 / divisor;
    for (float& value : values) value *= inverse;
  } else {
    for (float& value : values) value /= divisor;
  }
  matrix.scales[index] = count == kBlock ? largest : divisor;
  uint8_t* bytes = &matrix.codes[index * kBlock * matrix.format.bits / 8];
  matrix.format.bits == 4 ? write_nf4_codes(values, bytes) : write_linear_codes(values, bytes);
}

/// A number in [-1, 1] is rounded to one of this many steps, and that to the nearest dynamic value.
constexpr int kGridSteps = 65535;

std::vector<uint8_t> nearest_on_grid(const std::vector<float>& values) {
  std::vector<uint8_t> codes;
  size_t code = 0;
  for (int step = 0; step <= kGridSteps; ++step) {
    const float unit = static_cast<float>(2 * step) / kGridSteps - 1;
    while (code + 1 < values.size() && unit > (values[code] + values[code + 1]) / 2) ++code;
    codes.push_back(static_cast<uint8_t>(code));
  }
  return codes;
}

void nest_scales(QuantizedMatrix& matrix) {
  static const std::vector<float> values = dynamic_values();
  static const std::vector<uint8_t> nearest = nearest_on_grid(values);
  std::vector<float> scales = std::exchange(matrix.scales, {});
  const auto count = std::ssize(scales);
  matrix.scale_values = values;
  matrix.scale_offset =
      static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) / static_cast<double>(count));
  matrix.scale_codes.resize(count);
  for (int64_t first = 0; first < count; first += op::kScalesPerNest) {
    const auto group = std::span(scales).subspan(first, std::min(op::kScalesPerNest, count - first));
    float largest = 0;
    for (float& scale : group) largest = std::max(largest, std::abs(scale -= matrix.scale_offset));
    matrix.scale_scales.push_back(largest);
    if (largest < kLeastScale) continue;
    const float inverse = 1 / largest;
    for (size_t i = 0; i < group.size(); ++i) {
      const float step = (std::clamp(group[i] * inverse, -1.0F, 1.0F) + 1) / 2 * kGridSteps + 0.5F;
      matrix.scale_codes[first + i] = nearest[static_cast<int>(step)];
    }
  }
}

}  // namespace

std::vector<QuantizedSpec> all_projections_in(const op::Quantization& format, const DecoderSpec& decoder,
                                              bool with_experts) {
  std::vector<QuantizedSpec> specs;
  for (const Site site : decoder.projection_sites()) {
    if (with_experts || !site.is_of_experts()) specs.push_back({site, format});
  }
  return specs;
}

std::span<const std::byte> QuantizedMatrix::bytes_of(Role role) const {
  const auto bytes = [](const auto& values) { return std::as_bytes(std::span(values)); };
  switch (role) {
      // clang-format off
    case Role::Codes:       return bytes(codes);
    case Role::CodeValues:  return bytes(code_values);
    case Role::Scales:      return format.nested ? bytes(scale_codes) : bytes(scales);
    case Role::ScaleValues: return bytes(scale_values);
    case Role::ScaleScales: return bytes(scale_scales);
    case Role::ScaleOffset: return std::as_bytes(std::span(&scale_offset, 1));
    default:                fail("role {} is no part of a quantised matrix", static_cast<int>(role));
      // clang-format on
  }
}

void QuantizedMatrix::decode(int64_t first, std::span<float> values) const {
  const auto view = [this](Role role) { return Tensor{const_cast<std::byte*>(bytes_of(role).data())}; };
  const op::Decode parts{format,
                         view(Role::Codes),
                         view(Role::CodeValues),
                         view(Role::Scales),
                         view(Role::ScaleValues),
                         view(Role::ScaleScales),
                         view(Role::ScaleOffset)};
  const int64_t end = first + std::ssize(values);
  for (int64_t index = first; index < end;) {
    const float scale = decoded_scale(parts, index / format.block_size);
    const int64_t block_end = std::min(round_up(index + 1, format.block_size), end);
    for (; index < block_end; ++index) values[index - first] = code_value(parts, index) * scale;
  }
}

QuantizedMatrix quantize(const StoredTensor& tensor, const op::Quantization& format, int threads) {
  return quantize(std::array{&tensor}, format, threads);
}

QuantizedMatrix quantize(std::span<const StoredTensor* const> pieces, const op::Quantization& format, int threads) {
  const int64_t count = count_of(*pieces[0]);
  if (pieces.size() > 1 && count % kBlock != 0)
    refuse("{}: an expert's {} values do not make whole blocks of {}; remove `quantize_moe_experts`", pieces[0]->file,
           count, kBlock);
  const int64_t blocks = ceil_div(count, kBlock);
  const int64_t tasks = ceil_div(blocks, kBlocksPerTask);
  QuantizedMatrix matrix{.format = format};
  matrix.code_values = format.bits == 4 ? std::vector(kNf4.begin(), kNf4.end()) : linear_values();
  matrix.scales.resize(pieces.size() * blocks);
  matrix.codes.resize(matrix.scales.size() * kBlock * format.bits / 8);
  for_each_in_parallel(std::ssize(pieces) * tasks, threads, [&](int64_t task) {
    const StoredTensor& tensor = *pieces[task / tasks];
    const int64_t block_bytes = kBlock * size_of(tensor.dtype.value());
    const int64_t first = task % tasks * kBlocksPerTask;
    const int64_t end = std::min(first + kBlocksPerTask, blocks);
    for (int64_t index = first; index < end; ++index)
      quantize_block(tensor, index, task / tasks * blocks + index, matrix);
    drop_mapped_pages(tensor.bytes.subspan(first * block_bytes, (end - 1 - first) * block_bytes));
  });
  for (const StoredTensor* piece : pieces) drop_mapped_pages(piece->bytes);
  matrix.codes.resize(ceil_div(std::ssize(pieces) * count * format.bits, 8));
  if (format.nested) nest_scales(matrix);
  return matrix;
}

}  // namespace burnish
