#include "emulator/nvidia_instructions.h"

#include <array>
#include <bit>
#include <cstring>

#include "emulator/fibres.h"
#include "emulator/float16.h"
#include "ops/fp8.h"
#include "ops/int8.h"

namespace burnish::emulator {
namespace {

constexpr int kLanes = 32;

/// A lane's registers: A's, and then those of each B. Values of fp16 are widened before the lanes exchange them.
template <typename Value, int Count>
using Registers = std::array<std::array<Value, Count>, 8>;

/// Row i of A lies in lanes 4 (i % 8) to 4 (i % 8) + 3, in registers i / 8 and i / 8 + 2. Column j of B lies in lanes 4
/// j to 4 j + 3, with the same depths in its two registers. Sum v of a lane has row lane / 4 + 8 (v / 2), and column 2
/// (lane % 4) + v % 2.
template <typename Value, int Count, typename Add>
void execute_with(const Registers<Value, Count>& own, int count, float* d, Add add) {
  static_assert(sizeof(own) <= sizeof(Offer));
  Offer offer{};
  std::memcpy(offer.bytes, &own, sizeof(own));
  const Offer* offers = exchange(offer, kLanes);
  const auto of = [&](int lane) -> auto& {
    return *reinterpret_cast<const Registers<Value, Count>*>(offers[lane].bytes);
  };
  const int lane = place().thread % kLanes;
  for (int v = 0; v < 4 * count; ++v) {
    float sum = d[v];
#pragma GCC unroll 8
    for (int part = 0; part < 8; ++part) {
      const auto& left = of(lane / 4 * 4 + part % 4)[v % 4 / 2 + part / 4 * 2];
      const auto& right = of((lane % 4 * 2 + v % 2) * 4 + part % 4)[4 + v / 4 * 2 + part / 4];
      for (int k = 0; k < Count; ++k) sum = add(sum, left[k], right[k]);
    }
    d[v] = sum;
  }
}

float fp8_value(uint8_t code) {
  static const auto table = [] {
    std::array<float, 256> values{};
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_e4m3(static_cast<uint8_t>(i));
    return values;
  }();
  return table[code];
}

}  // namespace

void execute_mma(ProductFormat format, int count, const uint32_t* a, const uint32_t* b, float* d) {
  std::array<uint32_t, 8> words{};
  std::memcpy(words.data(), a, 4 * sizeof(uint32_t));
  std::memcpy(&words[4], b, sizeof(uint32_t) * 2 * count);
  if (format == ProductFormat::Fp16) {
    Registers<float, 2> values{};
    for (size_t i = 0; i < words.size(); ++i) values[i] = {from_float16(words[i]), from_float16(words[i] >> 16)};
    return execute_with<float, 2>(values, count, d, [](float sum, float x, float y) { return sum + x * y; });
  }
  const auto codes = std::bit_cast<Registers<uint8_t, 4>>(words);
  if (format == ProductFormat::Fp8) {
    return execute_with<uint8_t, 4>(codes, count, d,
                                    [](float sum, uint8_t x, uint8_t y) { return sum + fp8_value(x) * fp8_value(y); });
  }
  execute_with<uint8_t, 4>(codes, count, d, [](float sum, uint8_t x, uint8_t y) {
    return std::bit_cast<float>(std::bit_cast<int32_t>(sum) + static_cast<int32_t>(from_int8(x) * from_int8(y)));
  });
}

}  // namespace burnish::emulator
