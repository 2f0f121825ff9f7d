#pragma once

#include "backends/gpu/gpu_backend.h"

namespace burnish::emulator {

/// Stands in for a vendor's library.
class HostProducts final : public gpu::ProductLibrary {
 public:
  explicit HostProducts(bool adds_bias) : adds_bias_(adds_bias) {}

  std::string_view name() const override { return "the emulator's library"; }
  bool adds_bias() const override { return adds_bias_; }
  void multiply(const gpu::Product& product, std::byte* workspace) override;

 private:
  bool adds_bias_;
};

}  // namespace burnish::emulator
