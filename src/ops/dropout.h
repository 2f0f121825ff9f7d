#pragma once

#include <cstdint>

#include "core/inline.h"

namespace burnish {

/// Which inputs of one token an adapter keeps. The mask is never stored: forward, recomputation and backward, on any
/// back end, derive it from the keys. One 32-bit hash decides two neighbouring columns.
class DropoutMask {
 public:
  DropoutMask() = default;
  BURNISH_SHARED DropoutMask(int32_t token_key, uint32_t adapter_key, float probability)
      : key_(mix(static_cast<uint32_t>(token_key) ^ adapter_key)),
        threshold_(static_cast<uint32_t>(probability * 65536.0F)) {}

  BURNISH_SHARED bool keeps(uint32_t column) const { return (keeps_pair(column / 2) >> (column % 2 * 16) & 1) != 0; }

  /// Ones in the low half if column 2 * pair is kept, and in the high half if the next is: an AND masks two bf16.
  BURNISH_SHARED uint32_t keeps_pair(uint32_t pair) const {
    const uint32_t bits = mix(key_ + pair * 0x9e3779b9U);
    return ((bits & 0xffffU) >= threshold_ ? 0xffffU : 0U) | ((bits >> 16) >= threshold_ ? 0xffff0000U : 0U);
  }

 private:
  /// The multipliers and shifts are those of MurmurHash3's finaliser.
  static BURNISH_SHARED uint32_t mix(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16);
  }

  uint32_t key_ = 0;
  uint32_t threshold_ = 0;
};

}  // namespace burnish
