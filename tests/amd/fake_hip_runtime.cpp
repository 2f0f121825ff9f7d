// A Ryzen's graphics, and a GPU of the architecture in BURNISH_FAKE_GFX, whose memory is the host's and whose kernels
// do nothing.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <hip/hip_runtime_api.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
hipError_t hipGetDeviceCount(int* count) {
  *count = 2;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* device, int index) {
  std::snprintf(device->gcnArchName, sizeof(device->gcnArchName), "%s",
                index == 0 ? "gfx1036" : std::getenv("BURNISH_FAKE_GFX"));
  device->sharedMemPerBlock = 65536;
  device->warpSize = 32;
  return hipSuccess;
}

hipError_t hipMalloc(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return hipSuccess;
}

hipError_t hipFree(void* memory) {
  std::free(memory);
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind /*kind*/, hipStream_t /*stream*/) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipSetDevice(int index) { return index == 1 ? hipSuccess : hipErrorInvalidDevice; }
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned /*flags*/) { return hipMalloc(memory, bytes); }
hipError_t hipHostFree(void* memory) { return hipFree(memory); }
hipError_t hipStreamCreateWithFlags(hipStream_t* /*stream*/, unsigned /*flags*/) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t /*stream*/) { return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* /*event*/, unsigned /*flags*/) { return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t /*event*/, hipStream_t /*stream*/) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t /*event*/) { return hipSuccess; }
hipError_t hipLaunchKernel(const void* /*kernel*/, dim3 /*blocks*/, dim3 /*threads*/, void** /*arguments*/,
                           size_t /*shared_bytes*/, hipStream_t /*stream*/) {
  return hipSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
