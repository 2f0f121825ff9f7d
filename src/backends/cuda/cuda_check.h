#pragma once

#include <string_view>

#include <cuda_runtime_api.h>

namespace burnish::cuda {

/// `action` completes "CUDA could not ...". A kernel's own fault shows up in whichever call comes after it.
void check(cudaError_t status, std::string_view action);

}  // namespace burnish::cuda
