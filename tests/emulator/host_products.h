#pragma once

#include "backends/gpu/gpu_backend.h"

namespace burnish::emulator {

/// Stands in for a vendor's library.
class HostProducts final : public gpu::ProductLibrary {
 public:
  /// If so, it adds a bias and takes FP8.
  explicit HostProducts(bool is_nvidias) : is_nvidias_(is_nvidias) {}

  std::string_view name() const override { return "the emulator's library"; }
  bool adds_bias() const override { return is_nvidias_; }
  bool multiplies_fp8() const override { return is_nvidias_; }
  void multiply(const gpu::Product& product, std::byte* workspace) override;

 private:
  bool is_nvidias_;
};

}  // namespace burnish::emulator
