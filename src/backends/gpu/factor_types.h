// What the factors of a product can be made of, besides BFloat16. Each type takes 16 bits, so that one layout of shared
// memory and of tiles serves all.
#pragma once

#include <cstdint>

namespace burnish::gpu {

struct Float16 {
  uint16_t bits;
};

/// Two values that are neighbours along the sum.
struct Fp8Pair {
  uint16_t bits;
};
struct Int8Pair {
  uint16_t bits;
};

}  // namespace burnish::gpu
