#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>

#include "core/random.h"

namespace burnish {

/// Random choices for property tests. They depend only on the seed, so a failure repeats on any machine.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(random_bits(0, seed)) {}

  size_t below(size_t end) { return random_bits(key_, drawn_++) % end; }
  bool one_in(size_t count) { return below(count) == 0; }
  const auto& pick(const auto& choices) { return std::data(choices)[below(std::size(choices))]; }

  /// Up to `most` of `pieces`, end to end.
  std::string text(size_t most, std::initializer_list<std::string_view> pieces) {
    std::string result;
    for (size_t left = below(most + 1); left > 0; --left) result += pick(pieces);
    return result;
  }

 private:
  uint64_t key_;
  uint64_t drawn_ = 0;
};

}  // namespace burnish
