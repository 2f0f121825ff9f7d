#pragma once

#include <filesystem>
#include <memory>

#include "backends/gpu/gpu_backend.h"

namespace burnish::amd {

/// The file name of the hipBLAS that belongs to a release of ROCm, such as "libhipblas.so.2" for 6.
std::string hipblas_file(int rocm_major);

/// Loads hipBLAS of ROCm 6 or later, for products on `stream`. Throws an Error that says why if it cannot serve this
/// architecture.
std::unique_ptr<gpu::ProductLibrary> load_hipblas(const std::filesystem::path& file, std::string_view architecture,
                                                  gpu::Stream stream);

}  // namespace burnish::amd
