#pragma once

#include "backends/gpu/launch_shape.h"
#include "ops/backend.h"

namespace burnish::gpu {

/// output = scale * left right + bias, or output += the same. The output may be fp32 where the operands are bf16.
struct Product {
  Tensor left;
  bool transpose_left = false;
  Tensor right;
  bool transpose_right = false;
  Tensor bias;
  float scale = 1;
  bool accumulate = false;
  Tensor output;
  Tensor left_scales;  ///< With these, both operands are FP8 rows, and `right` is transposed.
  Tensor right_scales;
};

inline constexpr int64_t kProductWorkspace = int64_t{32} << 20;

/// Runs ops on the portable kernels. A platform adds memory, time and matrix products, and may put faster kernels
/// first.
class GpuBackend : public Backend {
 public:
  std::string obstacle(const Op& op) const override;
  int64_t workspace(const Op& op) const override;
  void run(const Op& op, std::span<std::byte> workspace) override;

  virtual Stream stream() const = 0;
  virtual int multiprocessors() const = 0;
  /// As `obstacle`, for any FP8 product.
  virtual std::string fp8_obstacle() const = 0;
  virtual void zero(void* memory, int64_t bytes) = 0;

  /// `workspace` has kProductWorkspace bytes.
  virtual void multiply(const Product& product, std::byte* workspace) = 0;
};

}  // namespace burnish::gpu
