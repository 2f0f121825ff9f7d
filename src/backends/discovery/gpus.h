// Which of a machine's GPUs to use, and how much of its memory there is.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "platform/system.h"

namespace burnish::discovery {

/// What CUDA or HIP says of one GPU, uncorrected.
struct GpuFacts {
  int index = 0;  ///< Among those that are visible.
  std::string name;
  std::string architecture;    ///< "sm_89" or "gfx1100".
  bool is_integrated = false;  ///< It is part of the processor.
  int64_t total_memory = 0;
  int64_t free_memory = 0;  ///< Known only once the back end has started on it.
};

/// The GPUs that can train, in their order. A processor's graphics count only where there is no card. `check` throws
/// an Error for a GPU that this build cannot use, and the first such Error is passed on if none is left.
std::vector<GpuFacts> gpus_to_use(std::vector<GpuFacts> visible, const std::function<void(const GpuFacts&)>& check);

/// Moves to the front the GPU with the most memory and those that are like it, and returns their number. Only those
/// train together unasked: a card for the display would set the memory and the pace for all.
int put_best_first(std::vector<GpuFacts>& gpus);

/// A GPU's module exports this. It returns that number, or throws an Error with a remedy if no GPU is usable.
using CountBestGpus = int();
inline constexpr const char* kCountBestGpusSymbol = "burnish_count_best_gpus";

/// The most that a driver and its libraries are taken to hold. Neither CUDA nor HIP says whose memory is in use, so
/// whatever is beyond this counts as that of other programs.
inline constexpr int64_t kMostOverhead = int64_t{896} << 20;

/// Sets the total, free and overhead figures of `info`, so that they are true and agree with each other.
void set_memory(DeviceInfo& info, const GpuFacts& gpu, const HostMemory& host);

}  // namespace burnish::discovery

extern "C" __attribute__((visibility("default"))) burnish::discovery::CountBestGpus burnish_count_best_gpus;
