// Owners of CUDA's handles. A failure to release one is not reported: by then nothing depends on it.
#pragma once

#include <memory>
#include <type_traits>

#include "backends/cuda/cuda_check.h"

namespace burnish::cuda {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};

template <typename Pointer, auto Release>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Releaser<Release>>;

using Event = Handle<cudaEvent_t, cudaEventDestroy>;

inline Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

}  // namespace burnish::cuda
