#include <cstdlib>

#include "backends/cuda/graph.h"
#include "backends/cuda/products.h"
#include "backends/discovery/libraries.h"
#include "backends/discovery/nvidia.h"
#include "backends/hopper/attention.h"
#include "backends/hopper/cross_entropy.h"
#include "backends/hopper/experts.h"
#include "backends/hopper/fp8_product.h"
#include "backends/hopper/linear.h"
#include "backends/hopper/quantized_product.h"
#include "backends/runtime/runtime_backend.h"
#include "core/error.h"

namespace burnish::cuda {
namespace {

/// A build for other cards leaves the sm_90 kernels out.
constexpr bool kHasHopper = BURNISH_HAS_HOPPER != 0;

discovery::CudaSoftware software() {
  discovery::CudaSoftware cuda{.toolkit = CUDART_VERSION, .built = BURNISH_CUDA_ARCHITECTURES};
  if (cudaDriverGetVersion(&cuda.driver) != cudaSuccess) cuda.driver = 0;
  return cuda;
}

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  runtime::check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
  return properties;
}

/// With this variable set, an sm_90 card runs the kernels of all other cards, which can then be timed and tested on it.
bool is_kept_portable() {
  const char* value = std::getenv("BURNISH_PORTABLE_KERNELS");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

class CudaBackend final : public runtime::RuntimeBackend {
 public:
  CudaBackend(const discovery::GpuFacts& facts, const cudaDeviceProp& device, const BackendOptions& options) {
    start({.multiprocessors = device.multiProcessorCount,
           .wave_lanes = device.warpSize,
           .shared_bytes = static_cast<int>(device.sharedMemPerBlockOptin)},
          options);
    is_hopper_ = kHasHopper && device.major == 9 && !has_fp16_products() && !is_kept_portable();
    zero(next_task_.get(), sizeof(uint32_t));
    const discovery::CudaSoftware cuda = software();
    const std::string notice = start_cublas(facts, cuda.driver);
    const std::string cublas =
        products_ ? fmt::format("cuBLASLt {} from {}", products_->version(), products_->file().string())
                  : "no cuBLASLt";
    describe(facts, {.details = fmt::format("{}, a driver for CUDA {}, built with CUDA {} for {}, {}",
                                            facts.architecture, discovery::cuda_version_text(cuda.driver),
                                            discovery::cuda_version_text(cuda.toolkit), cuda.built, cublas),
                     .notice = has_fp16_products() ? "" : notice,  // The library would serve only fp32.
                     .shares_host_memory = facts.is_integrated,
                     .short_pass_tokens = is_hopper_ ? hopper::kShortPassTokens : 0,
                     .fuses_neighbours = is_hopper_,
                     .narrowest_bytes = is_hopper_ ? hopper::kNarrowestFp8 : 0});
  }

  gpu::ProductLibrary* library() const override { return products_.get(); }

  /// Only sm_90 is given a Linear with another op in it, which has its own needs.
  std::string unsupported_reason(const Op& op) const override {
    const auto* linear = std::get_if<op::Linear>(&op);
    if (linear != nullptr && linear->stages) return GpuBackend::unsupported_reason(op::StageAdapters{linear->low_rank});
    if (linear != nullptr && linear->glu.output)
      return GpuBackend::unsupported_reason(op::Glu{.gate = linear->glu.output});
    return GpuBackend::unsupported_reason(op);
  }

  std::string_view kernel_name(const Op& op) const override {
    if constexpr (kHasHopper) {
      if (uses_hopper(op)) return "the sm_90 kernel";
    }
    return GpuBackend::kernel_name(op);
  }

  int64_t workspace(const Op& op) const override {
    if constexpr (kHasHopper) {
      if (uses_hopper(op)) return hopper_workspace(op);
    }
    return GpuBackend::workspace(op);
  }

  void run(const Op& op, std::span<std::byte> workspace) override {
    if constexpr (kHasHopper) {
      if (uses_hopper(op)) return run_on_hopper(op, workspace);
    }
    GpuBackend::run(op, workspace);
  }

  std::function<void()> record(std::function<void()> work) override {
    return record_graph(static_cast<cudaStream_t>(stream()), work);
  }

 private:
  /// Takes the first copy that can multiply on this GPU. Without one, it returns a notice.
  std::string start_cublas(const discovery::GpuFacts& facts, int driver) {
    const std::optional<std::string> named = environment_variable("BURNISH_CUBLAS");
    if (named == "none") return {};
    const auto use = [&](const std::filesystem::path& file) {
      auto products =
          std::make_unique<Products>(file, static_cast<cudaStream_t>(stream()),
                                     Products::Card{.has_bf16 = !has_fp16_products(), .is_hopper = is_hopper_});
      discovery::check_cublas_for(facts, products->version());
      run_first_product(*products);
      products_ = std::move(products);
    };
    try {
      discovery::use_first_of(named ? std::vector<std::filesystem::path>{*named}
                                    : discovery::nvidia_library_places(discovery::cublas_files(driver)),
                              use);
      return {};
    } catch (const Error& error) {
      if (named) fail("{}; correct or unset BURNISH_CUBLAS", error.diagnostic().cause());
      return fmt::format("products run on Burnish's own, slower kernels: {}; `pip install '{}'` brings NVIDIA's",
                         error.diagnostic().cause(), driver >= 13000 ? "nvidia-cublas>=13,<14" : "nvidia-cublas-cu12");
    }
  }

  int64_t hopper_workspace(const Op& op) const {
    if (const auto* backward = std::get_if<op::AttentionBackward>(&op))
      return hopper::attention_workspace(*backward, traits());
    if (const auto* linear = std::get_if<op::Linear>(&op))
      return std::max(GpuBackend::workspace(op), hopper::linear_workspace(*linear));
    return std::holds_alternative<op::QuantizedProduct>(op) ? gpu::kProductWorkspace : GpuBackend::workspace(op);
  }

  void run_on_hopper(const Op& op, std::span<std::byte> workspace) {
    const gpu::Call call{*this, workspace.data()};
    if (const auto* linear = std::get_if<op::Linear>(&op)) return hopper::linear(call, *linear);
    if (const auto* linear = std::get_if<op::LinearBackward>(&op)) return hopper::linear(call, *linear);
    if (const auto* experts = std::get_if<op::ExpertLinear>(&op)) return hopper::expert_linear(call, *experts);
    if (const auto* product = std::get_if<op::ByteProduct>(&op)) return hopper::fp8_product(call, *product);
    if (const auto* loss = std::get_if<op::CrossEntropy>(&op)) return hopper::cross_entropy(call, *loss);
    if (const auto* product = std::get_if<op::QuantizedProduct>(&op)) return hopper::quantized_product(call, *product);
    if (const auto* backward = std::get_if<op::AttentionBackward>(&op))
      return hopper::attention_backward(call, *backward, next_task_.get());
    hopper::attention(call, std::get<op::Attention>(op), next_task_.get());
  }

  bool uses_hopper(const Op& op) const {
    if (!is_hopper_ || tier_of(op) != gpu::Tier::Vendor) return false;
    if (const auto* linear = std::get_if<op::Linear>(&op)) return hopper::takes(*linear);
    if (const auto* linear = std::get_if<op::LinearBackward>(&op)) return hopper::takes(*linear);
    if (const auto* experts = std::get_if<op::ExpertLinear>(&op)) return hopper::takes(*experts);
    if (const auto* product = std::get_if<op::ByteProduct>(&op))
      return product->left.format == ProductFormat::Fp8 && hopper::takes(*product);
    if (const auto* loss = std::get_if<op::CrossEntropy>(&op)) return hopper::takes(*loss);
    if (std::holds_alternative<op::QuantizedProduct>(op)) return true;
    const op::Attention* attention = attention_of(op);  // These kernels are only causal.
    return attention != nullptr && !attention->ahead && gpu::has_tiled_shape(*attention);
  }

  bool is_hopper_ = false;
  std::unique_ptr<Products> products_;  ///< Null without cuBLASLt.
  runtime::Handle<uint32_t*, cudaFree> next_task_{static_cast<uint32_t*>(allocate(sizeof(uint32_t)))};
};

}  // namespace
}  // namespace burnish::cuda

std::vector<burnish::discovery::GpuFacts> burnish::runtime::usable_gpus() {
  const discovery::CudaSoftware cuda = cuda::software();
  discovery::check_driver(cuda);
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    fail("CUDA finds no GPU ({}); check that `nvidia-smi` lists one, and that CUDA_VISIBLE_DEVICES does not hide it",
         cudaGetErrorString(status));
  }
  std::vector<discovery::GpuFacts> visible;
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp device = cuda::properties_of(index);
    visible.push_back({index, device.name, fmt::format("sm_{}{}", device.major, device.minor), device.integrated != 0,
                       static_cast<int64_t>(device.totalGlobalMem)});
  }
  return discovery::gpus_to_use(visible, [&](const discovery::GpuFacts& gpu) { discovery::check_code_for(gpu, cuda); });
}

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& options) {
  const burnish::discovery::GpuFacts gpu = burnish::runtime::open_gpu();
  return new burnish::cuda::CudaBackend(gpu, burnish::cuda::properties_of(gpu.index), options);
}
