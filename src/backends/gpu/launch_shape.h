#pragma once

#include <cstdint>

namespace burnish::gpu {

/// The platform's handle for a queue of work.
using Stream = void*;

struct LaunchShape {
  int64_t blocks = 0;
  int threads = 0;  ///< A multiple of 32.
  int shared_bytes = 0;
};

/// The least that any supported GPU offers a block.
inline constexpr int kPortableSharedBytes = 99 * 1024;

}  // namespace burnish::gpu
