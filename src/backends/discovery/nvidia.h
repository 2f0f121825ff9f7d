// Whether an NVIDIA card, its driver and this build go together.
#pragma once

#include <string>
#include <string_view>

#include "backends/discovery/gpus.h"

namespace burnish::discovery {

/// Versions are as CUDA gives them: 12090 is 12.9.
struct CudaSoftware {
  int driver = 0;          ///< The newest CUDA that the driver knows; 0 without a driver.
  int toolkit = 0;         ///< That of the build.
  std::string_view built;  ///< CMake's architectures, between spaces: "80-real" is machine code, "80-virtual" PTX.
};

/// "12.9".
std::string cuda_version_text(int version);

/// These throw an Error with a remedy unless the driver can run this build, and the build has code for the GPU.
void check_driver(const CudaSoftware& cuda);
void check_code_for(const GpuFacts& gpu, const CudaSoftware& cuda);

/// Throws an Error if cuBLASLt of this version, such as 120901, is older than the GPU.
void check_cublas_for(const GpuFacts& gpu, int64_t version);

}  // namespace burnish::discovery
