#pragma once

#include <cstdint>

namespace burnish::gpu {

/// The platform's handle for a queue of work.
using Stream = void*;

struct LaunchShape {
  int64_t blocks = 0;
  int threads = 0;  ///< A multiple of 32.
  int shared_bytes = 0;
  /// For the short kernels of a step with few tokens. They all ask for one split of a multiprocessor's memory between
  /// shared memory and cache, since a kernel that wants another cannot start early.
  bool is_brief = false;
};

/// The shared memory that every GPU of a kind offers a block.
inline constexpr int kNvidiaSharedBytes = 99 * 1024;  ///< From sm_80.
inline constexpr int kTuringSharedBytes = 64 * 1024;
inline constexpr int kAmdSharedBytes = 64 * 1024;

}  // namespace burnish::gpu
