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

/// The shared memory that every supported GPU of a vendor offers a block.
inline constexpr int kNvidiaSharedBytes = 99 * 1024;
inline constexpr int kAmdSharedBytes = 64 * 1024;

}  // namespace burnish::gpu
