#include "backends/cuda/cuda_check.h"

#include "core/error.h"

namespace burnish::cuda {

// Out of line, since nvcc cannot compile every version of fmt.
void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) fail("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

}  // namespace burnish::cuda
