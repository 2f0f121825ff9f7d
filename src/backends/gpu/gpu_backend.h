#pragma once

#include <array>
#include <map>
#include <string>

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
  Tensor left_scales;  ///< With these, both operands are rows of bytes, and `right` is transposed.
  Tensor right_scales;

  int64_t depth() const { return transpose_left ? left.rows : left.columns; }
};

inline constexpr int64_t kProductWorkspace = int64_t{32} << 20;

/// FP8 tensor cores add with about 14 bits. Longer sums than this must be moved out of them now and then.
inline constexpr int kLongestFp8Sum = 8192;

/// A vendor's matrix products.
class ProductLibrary {
 public:
  virtual ~ProductLibrary() = default;

  virtual std::string_view name() const = 0;
  /// Whether it adds Product::bias. If not, it is given none.
  virtual bool adds_bias() const = 0;
  /// Whether it has a fast kernel for the product. If not, that runs on the portable kernels.
  virtual bool takes(const Product& /*product*/) const { return true; }
  /// Whether it takes FP8 rows with their scales. It is given no INT8.
  virtual bool multiplies_fp8() const { return false; }
  /// `workspace` has kProductWorkspace bytes.
  virtual void multiply(const Product& product, std::byte* workspace) = 0;
};

/// Attention and products each have several kernels. An op runs on the first that its tier allows.
enum class Tier : uint8_t {
  Vendor,        ///< A library, or a kernel for one architecture.
  LibraryAlone,  ///< The library also takes the adapters' products, from the matrix-core kernels.
  Tiled,         ///< Portable kernels on the matrix cores.
  Plain,
};

struct GpuTraits {
  int multiprocessors = 0;
  int wave_lanes = 0;
  bool has_matrix_cores = true;
  int shared_bytes = kAmdSharedBytes;  ///< The most that a block can ask for.
  /// The formats for which the code that runs has instructions. `start` finds them.
  std::array<bool, kProductFormatNames.size()> formats{};

  bool has(ProductFormat format) const { return formats[static_cast<size_t>(format)]; }
};

/// Runs ops on the portable kernels. A platform adds memory and time, and may put faster kernels first.
class GpuBackend : public Backend {
 public:
  std::string unsupported_reason(const Op& op) const override;
  int64_t workspace(const Op& op) const override;
  void run(const Op& op, std::span<std::byte> workspace) override;
  std::string_view kernel_name(const Op& op) const override;
  bool use_plainer_kernel(std::string_view op) override;

  const GpuTraits& traits() const { return traits_; }
  Tier tier_of(const Op& op) const;
  bool uses_tiles(Tier tier) const { return (tier == Tier::Vendor || tier == Tier::Tiled) && traits_.has_matrix_cores; }
  bool uses_library(Tier tier) const { return tier <= Tier::LibraryAlone && library() != nullptr; }
  bool uses_library(Tier tier, const op::ByteProduct& op) const;
  /// As DeviceInfo::fp16_products.
  bool has_fp16_products() const { return has_fp16_products_; }
  bool uses_fp16(Tier tier) const { return has_fp16_products_ && tier != Tier::Plain; }

  virtual Stream stream() const = 0;
  /// Null if there is none.
  virtual ProductLibrary* library() const = 0;
  virtual void zero(void* memory, int64_t bytes) = 0;

 protected:
  /// A platform's constructor calls this with what the device says of itself. It runs a first kernel, to learn what the
  /// code was built for, and fails if the two do not agree.
  void start(const GpuTraits& device, const BackendOptions& options);

 private:
  std::string unsupported_bytes(const op::ByteProduct& op) const;
  std::string_view product_kernel_name(Tier tier, bool is_bf16, bool has_adapters) const;

  GpuTraits traits_;
  bool has_fp16_products_ = false;
  std::map<std::string, Tier, std::less<>> tiers_;  ///< By op, where not Tier::Vendor.
};

}  // namespace burnish::gpu
