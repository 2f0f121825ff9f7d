#pragma once

#include <array>
#include <map>

#include <cublasLt.h>

#include "backends/cuda/handles.h"
#include "backends/gpu/gpu_backend.h"

namespace burnish::cuda {

/// Matrix products on cuBLASLt. The algorithm is the library's first choice for the shape, never the winner of a race,
/// so every run makes the same one.
class Products {
 public:
  Products();

  /// Whether this cuBLASLt can scale FP8 operands row by row, which it does on sm_90 alone.
  static bool scales_rows();

  void multiply(const gpu::Product& product, std::byte* workspace, cudaStream_t stream);

 private:
  using Key = std::array<int64_t, 12>;

  Handle<cublasLtHandle_t, cublasLtDestroy> library_;
  std::map<Key, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace burnish::cuda
