#include "engine/compute.h"

#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "io/files.h"
#include "io/shared_library.h"

namespace burnish {
namespace {

struct GpuKind {
  std::string_view device;
  const char* driver_file;  ///< Exists on a machine that has such a GPU.
};

constexpr GpuKind kGpuKinds[] = {{"cuda", "/dev/nvidiactl"}, {"hip", "/dev/kfd"}};

/// A typical GPU, for plans alone.
class AbsentGpu final : public HostBackend {
 public:
  AbsentGpu(std::string name, int64_t memory) : name_(std::move(name)), memory_(memory) {}

  DeviceInfo info() const override {
    return {.name = name_,
            .computes_bf16 = true,
            .total_memory = memory_,
            .free_memory = memory_,
            .overhead = int64_t{896} << 20,
            .best_pass_tokens = 16384,
            .best_head_rows = 4096};
  }
  std::string obstacle(const Op& /*op*/) const override { return {}; }
  int64_t workspace(const Op& /*op*/) const override { return 0; }
  void run(const Op& /*op*/, std::span<std::byte> /*workspace*/) override { fail("there is no {} device", name_); }

 private:
  std::string name_;
  int64_t memory_;
};

std::unique_ptr<Backend> load_backend(std::string_view device, const DeviceConfig& config) {
  const std::filesystem::path path = module_path(device);
  if (!path_exists(path)) fail("this build has no {} back end ({} is missing)", device, path.string());
  const SharedLibrary module(path);
  return std::unique_ptr<Backend>(module.function<CreateBackend>(kCreateBackendSymbol)(
      {.threads = config.threads, .bf16_products = config.precision == Precision::Bf16}));
}

std::unique_ptr<Backend> choose_backend(const DeviceConfig& config, const std::string& place, const Notify& notify) {
  if (config.reference_ops) return std::make_unique<ReferenceBackend>();
  for (const GpuKind& gpu : kGpuKinds) {
    const bool is_named = config.device == gpu.device;
    const bool is_likely = path_exists(module_path(gpu.device)) || path_exists(gpu.driver_file);
    if (!is_named && !(config.device == "auto" && is_likely)) continue;
    try {
      return load_backend(gpu.device, config);
    } catch (const Error& error) {
      if (is_named)
        refuse("{}: `device` is {}, but {}; set `device: cpu` to do without", place, gpu.device, error.what());
      notify(fmt::format("not using {}: {}", gpu.device, error.what()));
    }
  }
  return load_backend("cpu", config);
}

void check_fp8(const Compute& compute, const DeviceConfig& config) {
  if (compute.is_host() && !config.reference_ops) {
    refuse("{}: `fp8` needs a GPU, but this run is on the CPU; turn `fp8` off", config.fp8_place);
  }
  if (compute.dtype != DType::BF16) {
    refuse("{}: `fp8` needs bf16, but this run uses {}; turn `bf16` on or `fp8` off", config.fp8_place,
           compute.description());
  }
}

Compute with_precision(std::unique_ptr<Backend> backend, const DeviceConfig& config, const Notify& notify) {
  Compute compute{.backend = std::move(backend)};
  compute.info = compute.backend->info();
  const Precision wanted = config.precision;
  const bool wants_fp32 = wanted == Precision::Fp32 || (wanted == Precision::Auto && config.reference_ops);
  if (!wants_fp32 && compute.info.computes_bf16) compute.dtype = DType::BF16;
  if (config.fp8) check_fp8(compute, config);
  if (wanted == Precision::Fp16) {
    notify(fmt::format("`fp16` is promoted to {}, which cannot overflow as fp16 does", name_of(compute.dtype)));
  } else if (wanted == Precision::Bf16 && !compute.info.computes_bf16 && !compute.info.bf16_products) {
    notify(fmt::format("`bf16` is promoted to fp32: this {} has no bf16 arithmetic", compute.info.name));
  }
  return compute;
}

}  // namespace

std::string Compute::description() const {
  return fmt::format("{} in {}{}", info.name, name_of(dtype), info.bf16_products ? " with bf16 products" : "");
}

Compute open_compute(const DeviceConfig& config, const std::string& place, const Notify& notify) {
  return with_precision(choose_backend(config, place, notify), config, notify);
}

Compute open_compute_for_planning(const DeviceConfig& config, const std::string& place, const Notify& notify) {
  std::unique_ptr<Backend> backend;
  try {
    backend = choose_backend(config, place, notify);
  } catch (const InputError& error) {
    if (!config.memory_limit) refuse("{}, or give a `memory_limit` to plan for", error.what());
    notify(
        fmt::format("there is no {} device here: the plan allows 1 GiB for its driver and the kernels' scratch memory",
                    config.device));
    backend = std::make_unique<AbsentGpu>(config.device, *config.memory_limit);
  }
  return with_precision(std::move(backend), config, notify);
}

}  // namespace burnish
