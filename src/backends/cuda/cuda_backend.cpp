#include <cstdlib>

#include "backends/cuda/graph.h"
#include "backends/cuda/products.h"
#include "backends/hopper/attention.h"
#include "backends/hopper/cross_entropy.h"
#include "backends/hopper/experts.h"
#include "backends/hopper/fp8_product.h"
#include "backends/hopper/quantized_product.h"
#include "backends/runtime/runtime_backend.h"
#include "core/error.h"

namespace burnish::cuda {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

int driver_version() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) fail("no NVIDIA driver is installed");
  if (version / 1000 < CUDART_VERSION / 1000) {
    fail(
        "the NVIDIA driver is for CUDA {}, but Burnish was built with {}; update the driver, or build with an older "
        "CUDA",
        version_text(version), version_text(CUDART_VERSION));
  }
  return version;
}

cudaDeviceProp usable_device() {
  cudaDeviceProp properties{};
  runtime::check(cudaGetDeviceProperties(&properties, runtime::chosen_device()), "find a GPU");
  if (properties.major < 8) {
    fail("the {} is sm_{}{}, and Burnish needs sm_80 or newer", static_cast<const char*>(properties.name),
         properties.major, properties.minor);
  }
  return properties;
}

/// With this variable set, an sm_90 card runs the kernels of all other cards, which can then be timed and tested on it.
bool is_kept_portable() {
  const char* value = std::getenv("BURNISH_PORTABLE_KERNELS");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

class CudaBackend final : public runtime::RuntimeBackend {
 public:
  CudaBackend(int driver, const cudaDeviceProp& device) : is_hopper_(device.major == 9 && !is_kept_portable()) {
    start({.multiprocessors = device.multiProcessorCount,
           .wave_lanes = device.warpSize,
           .shared_bytes = static_cast<int>(device.sharedMemPerBlockOptin)});
    zero(next_task_.get(), sizeof(uint32_t));
    describe(
        {.name = device.name,
         .details = fmt::format("sm_{}{}, a driver for CUDA {}, built with CUDA {}, cuBLASLt {}", device.major,
                                device.minor, version_text(driver), version_text(CUDART_VERSION), cublasLtGetVersion()),
         .shares_host_memory = device.integrated != 0,
         .short_pass_tokens = is_hopper_ ? hopper::kShortPassTokens : 0});
  }

  gpu::ProductLibrary* library() const override { return products_.get(); }

  std::string fp8_unsupported_reason() const override {
    return is_hopper_ && Products::scales_rows() ? "" : "an sm_90 GPU and CUDA 12.9 or newer";
  }

  std::string_view kernel_name(const Op& op) const override {
    return uses_hopper(op) ? "the sm_90 kernel" : GpuBackend::kernel_name(op);
  }

  int64_t workspace(const Op& op) const override {
    if (!uses_hopper(op)) return GpuBackend::workspace(op);
    if (const auto* backward = std::get_if<op::AttentionBackward>(&op))
      return hopper::attention_workspace(*backward, traits());
    return std::holds_alternative<op::QuantizedProduct>(op) ? gpu::kProductWorkspace : GpuBackend::workspace(op);
  }

  void run(const Op& op, std::span<std::byte> workspace) override {
    if (!uses_hopper(op)) return GpuBackend::run(op, workspace);
    if (const auto* experts = std::get_if<op::ExpertLinear>(&op)) return hopper::expert_linear({*this}, *experts);
    if (const auto* product = std::get_if<op::ByteProduct>(&op)) return hopper::fp8_product({*this}, *product);
    if (const auto* loss = std::get_if<op::CrossEntropy>(&op)) return hopper::cross_entropy({*this}, *loss);
    if (const auto* product = std::get_if<op::QuantizedProduct>(&op))
      return hopper::quantized_product({*this, workspace.data()}, *product);
    if (const auto* backward = std::get_if<op::AttentionBackward>(&op))
      return hopper::attention_backward({*this, workspace.data()}, *backward, next_task_.get());
    hopper::attention({*this, workspace.data()}, std::get<op::Attention>(op), next_task_.get());
  }

  std::function<void()> record(std::function<void()> work) override {
    return record_graph(static_cast<cudaStream_t>(stream()), work);
  }

 private:
  bool uses_hopper(const Op& op) const {
    if (!is_hopper_ || tier_of(op) != gpu::Tier::Vendor) return false;
    if (const auto* experts = std::get_if<op::ExpertLinear>(&op)) return hopper::takes(*experts);
    if (const auto* product = std::get_if<op::ByteProduct>(&op)) return hopper::takes(*product);
    if (const auto* loss = std::get_if<op::CrossEntropy>(&op)) return hopper::takes(*loss);
    if (std::holds_alternative<op::QuantizedProduct>(op)) return true;
    const op::Attention* attention = attention_of(op);
    return attention != nullptr && gpu::has_tiled_shape(*attention);
  }

  bool is_hopper_;
  std::unique_ptr<Products> products_ = std::make_unique<Products>(static_cast<cudaStream_t>(stream()));
  runtime::Handle<uint32_t*, cudaFree> next_task_{static_cast<uint32_t*>(allocate(sizeof(uint32_t)))};
};

}  // namespace
}  // namespace burnish::cuda

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& /*options*/) {
  const int driver = burnish::cuda::driver_version();
  return new burnish::cuda::CudaBackend(driver, burnish::cuda::usable_device());
}
