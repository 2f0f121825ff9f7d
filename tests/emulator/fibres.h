// Runs a grid's blocks one after another, with a fibre for each thread.
//
// It is made to expose what a GPU might hide. Each wave runs as far as it can before the next starts, and waves and
// lanes run in an order that changes at every barrier; shared memory starts as NaN; and a background copy spoils its
// target at once, but lands only when it is waited for.
#pragma once

#include <cstddef>
#include <functional>

#include "backends/gpu/launch_shape.h"

namespace burnish::emulator {

struct Machine {
  int wave_lanes = 32;
  int shared_bytes = 0;
};

struct ThreadPlace {
  int thread = 0;
  int block = 0;
  gpu::LaunchShape shape;
  Machine machine;
  std::byte* shared = nullptr;
};

/// Fails if threads wait for different things, or if one has made a report.
void run_grid(const Machine& machine, const gpu::LaunchShape& shape, const std::function<void()>& kernel);

// The rest is for the running thread to call.

const ThreadPlace& place();
void block_barrier();

/// Notes a fault of the kernel. An exception cannot leave a fibre.
void report(const char* fault);

struct Offer {
  alignas(4) std::byte bytes[64];
};

/// Waits for the thread's group, or its wave, and returns what each of those `lanes` lanes offered.
const Offer* exchange(const Offer& offer, int lanes);

void start_copy(void* to, const void* from, bool valid, int bytes);
void commit_copies();
void finish_copies(size_t unfinished_batches);

}  // namespace burnish::emulator
