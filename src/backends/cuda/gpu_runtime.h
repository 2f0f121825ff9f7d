// CUDA's names for what backends/runtime uses.
#pragma once

#include <cuda_runtime_api.h>

#define BURNISH_RUNTIME(name) cuda##name

namespace burnish::runtime {

inline constexpr const char* kRuntimeName = "CUDA";

inline cudaError_t pin(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
inline cudaError_t unpin(void* memory) { return cudaFreeHost(memory); }

}  // namespace burnish::runtime
