#include "backends/discovery/gpus.h"

#include <algorithm>
#include <exception>
#include <functional>

#include "burnish/error.h"

namespace burnish::discovery {

std::vector<GpuFacts> gpus_to_use(std::vector<GpuFacts> visible, const std::function<void(const GpuFacts&)>& check) {
  if (!std::ranges::all_of(visible, &GpuFacts::is_integrated))
    std::erase_if(visible, [](const GpuFacts& gpu) { return gpu.is_integrated; });
  std::vector<GpuFacts> usable;
  std::exception_ptr first_error;
  for (const GpuFacts& gpu : visible) {
    try {
      check(gpu);
      usable.push_back(gpu);
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (usable.empty() && first_error) std::rethrow_exception(first_error);
  return usable;
}

int put_best_first(std::vector<GpuFacts>& gpus) {
  const auto lacks_bf16 = [](const GpuFacts& gpu) {
    return gpu.architecture == "sm_75" || gpu.architecture.starts_with("gfx10");
  };
  const GpuFacts best = std::ranges::max(gpus, {}, &GpuFacts::total_memory);
  const auto is_alike = [&](const GpuFacts& gpu) {
    return gpu.total_memory >= best.total_memory / 4 * 3 && lacks_bf16(gpu) == lacks_bf16(best);
  };
  std::vector<GpuFacts> others = gpus;
  const size_t alike = std::erase_if(others, is_alike);
  std::erase_if(gpus, std::not_fn(is_alike));
  gpus.insert(gpus.end(), others.begin(), others.end());
  return static_cast<int>(alike);
}

void set_memory(DeviceInfo& info, const GpuFacts& gpu, const HostMemory& host) {
  // CUDA gives the host's MemFree for an integrated GPU, though the page cache makes way for it.
  const bool omits_cache = gpu.is_integrated && gpu.architecture.starts_with("sm_");
  const int64_t free = omits_cache ? std::max(gpu.free_memory, host.available) : gpu.free_memory;
  // On an APU, HIP can report more free than there is in all. That says nothing about what is in use.
  const int64_t used = free > gpu.total_memory ? std::min(kMostOverhead, gpu.total_memory) : gpu.total_memory - free;
  info.total_memory = gpu.total_memory;
  info.free_memory = gpu.total_memory - used;
  info.overhead = std::min(used, kMostOverhead);
}

}  // namespace burnish::discovery
