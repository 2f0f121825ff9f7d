#pragma once

#include <array>
#include <map>

#include <cublasLt.h>

#include "backends/gpu/gpu_backend.h"
#include "backends/runtime/handles.h"

namespace burnish::cuda {

/// Matrix products on cuBLASLt. The algorithm is the library's first choice for the shape, never the winner of a race,
/// so every run makes the same one.
class Products final : public gpu::ProductLibrary {
 public:
  explicit Products(cudaStream_t stream);

  /// Whether this cuBLASLt can scale FP8 operands row by row, which it does on sm_90 alone.
  static bool scales_rows();

  std::string_view name() const override { return "cuBLASLt"; }
  bool adds_bias() const override { return true; }
  void multiply(const gpu::Product& product, std::byte* workspace) override;

 private:
  using Key = std::array<int64_t, 12>;

  cudaStream_t stream_;
  runtime::Handle<cublasLtHandle_t, cublasLtDestroy> library_;
  std::map<Key, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace burnish::cuda
