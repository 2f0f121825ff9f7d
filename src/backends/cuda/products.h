#pragma once

#include <array>
#include <filesystem>
#include <map>

#include "backends/cuda/cublas_library.h"
#include "backends/gpu/gpu_backend.h"

namespace burnish::cuda {

/// Matrix products on cuBLASLt. The algorithm follows from the library's offers for the shape, and is never the winner
/// of a race, so every run makes the same one.
class Products final : public gpu::ProductLibrary {
 public:
  struct Card {
    bool has_bf16;
    bool is_hopper;
  };

  /// Loads the library from `file`. Throws an Error if that fails.
  Products(const std::filesystem::path& file, cudaStream_t stream, Card card);

  /// 130001 is 13.0.1.
  int64_t version() const { return static_cast<int64_t>(cublas_.version()); }
  std::filesystem::path file() const { return cublas_.file.file_that_defines("cublasLtCreate"); }

  std::string_view name() const override { return "cuBLASLt"; }
  bool adds_bias() const override { return true; }
  bool takes(const gpu::Product& product) const override { return card_.has_bf16 || product.left.dtype != DType::BF16; }
  /// It scales FP8 operands row by row on sm_90 alone.
  bool multiplies_fp8() const override;
  void multiply(const gpu::Product& product, std::byte* workspace) override;

 private:
  using Key = std::array<int64_t, 12>;

  cudaStream_t stream_;
  Card card_;
  CublasLibrary cublas_;
  CublasLibrary::Owned<cublasLtHandle_t> handle_{nullptr, cublas_.destroy};
  std::map<Key, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace burnish::cuda
