// HIP's names for what backends/runtime uses.
#pragma once

#include <hip/hip_runtime_api.h>

#define BURNISH_RUNTIME(name) hip##name

namespace burnish::runtime {

inline constexpr const char* kRuntimeName = "HIP";

inline hipError_t pin(void** memory, size_t bytes) { return hipHostMalloc(memory, bytes, hipHostMallocDefault); }
inline hipError_t unpin(void* memory) { return hipHostFree(memory); }

}  // namespace burnish::runtime
