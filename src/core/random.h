// Counter-based random numbers: each value is a pure function of a key and an index. No generator has state to save,
// and the order in which values are drawn cannot matter.
#pragma once

#include <cstdint>
#include <vector>

#include "core/inline.h"

namespace burnish {

/// SplitMix64's output function (Steele, Lea and Flood, 2014) at position `index` of the sequence `key`. The result
/// also serves as the key of a sequence of its own.
BURNISH_SHARED constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// Uniform in [-1, 1).
BURNISH_SHARED constexpr float random_signed_unit(uint64_t key, uint64_t index) {
  return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-23F - 1.0F;
}

/// Bell-shaped with mean 0 and variance 1: the sum of four uniform values. It needs no function whose rounding differs
/// between devices.
BURNISH_SHARED constexpr float random_bell(uint64_t key, uint64_t index) {
  const uint64_t bits = random_bits(key, index);
  const auto sum = static_cast<int32_t>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
  return static_cast<float>(sum - 2 * 0xffff) * (1.7320508F / 65536);
}

/// What a run uses random numbers for. The values are part of what a seed means: add to the end only.
enum class RandomUse : uint64_t { DataSplit, EpochOrder, AdapterStart, Dropout, BenchWeights, BenchTokens, Sampling };

constexpr uint64_t random_key(uint64_t seed, RandomUse use) {
  return random_bits(random_bits(0, seed), static_cast<uint64_t>(use));
}

/// The numbers 0 to count - 1 in an order that depends only on `key`.
std::vector<int64_t> random_permutation(uint64_t key, int64_t count);

}  // namespace burnish
