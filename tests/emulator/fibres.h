// Runs a grid's blocks one after another, with a fibre for each thread.
//
// It is made to expose what a GPU might hide. Each group runs as far as it can before the next starts, in an order
// that changes from block to block; shared memory starts as NaN; and a background copy spoils its target at once, but
// lands only when it is waited for.
#pragma once

#include <cstddef>
#include <functional>

#include "backends/gpu/launch_shape.h"

namespace burnish::emulator {

struct ThreadPlace {
  int thread = 0;
  int block = 0;
  gpu::LaunchShape shape;
  std::byte* shared = nullptr;
};

/// Fails if threads wait at different barriers.
void run_grid(const gpu::LaunchShape& shape, const std::function<void()>& kernel);

// The rest is for the running thread to call.

const ThreadPlace& place();
void block_barrier();

inline constexpr size_t kExchangeBytes = 32;
struct Offer {
  std::byte bytes[kExchangeBytes];
};

/// Waits for the group, and returns what each of its 32 lanes offered.
const Offer* exchange(const Offer& offer);

void start_copy(void* to, const void* from, bool valid);
void commit_copies();
void finish_copies(size_t unfinished_batches);

}  // namespace burnish::emulator
