#include "session/compute.h"

#include "backends/discovery/gpus.h"
#include "backends/reference/reference_backend.h"
#include "check/self_check.h"
#include "core/error.h"
#include "session/modules.h"

namespace burnish {
namespace {

/// A typical GPU, for plans alone.
class AbsentGpu final : public HostBackend {
 public:
  AbsentGpu(std::string name, int64_t memory) : name_(std::move(name)), memory_(memory) {}

  DeviceInfo info() const override {
    return {.name = name_,
            .computes_bf16 = true,
            .total_memory = memory_,
            .free_memory = memory_,
            .overhead = discovery::kMostOverhead,
            .best_pass_tokens = 16384,
            .best_head_rows = 4096};
  }
  std::string unsupported_reason(const Op& /*op*/) const override { return {}; }
  int64_t workspace(const Op& /*op*/) const override { return 0; }
  void run(const Op& /*op*/, std::span<std::byte> /*workspace*/) override { fail("there is no {} device", name_); }

 private:
  std::string name_;
  int64_t memory_;
};

/// On the CPU, that is the reference back end, which also has bf16 and FP8.
bool is_all_plain(const DeviceConfig& config) { return config.reference_ops.size() == op_names().size(); }

struct StartedBackend {
  std::unique_ptr<Backend> backend;
  const DeviceKind* kind = nullptr;
};

StartedBackend start_backend(const DeviceKind& kind, const DeviceConfig& config) {
  if (kind.name == "cpu" && is_all_plain(config)) return {std::make_unique<ReferenceBackend>(), &kind};
  if (kind.name != "cpu" && config.index > 0) choose_device(kind, config.index);
  const BackendOptions options{
      .threads = config.threads,
      .bf16_products = config.precision == Precision::Bf16 || config.products == ProductFormat::Bf16,
      .fp16_products = config.products == ProductFormat::Fp16};
  return {load_backend(kind, options), &kind};
}

[[noreturn]] void refuse_gpu(const DeviceKind& kind, const Diagnostic& fault, const DeviceConfig& config,
                             const std::filesystem::path& root) {
  const bool has_other = kind.name == "cuda" && device_kind("hip").presence(root) == Presence::Certain;
  const std::string wish = config.device == "auto" ? fmt::format("this machine has an {} GPU", kind.vendor)
                                                   : fmt::format("`device` is {}", kind.name);
  refuse("{}: {}, but {}; {}set `device: cpu`{} to do without", config.place, wish, fault.cause(),
         fault.remedy.empty() ? "" : fault.remedy + ", or ", has_other ? " or `device: hip`" : "");
}

/// Neither the CPU nor its graphics stand in for a card: a run there could take days, and look no different.
StartedBackend choose_backend(const DeviceConfig& config, const Notify& notify,
                              const std::filesystem::path& root = "/") {
  for (const DeviceKind& kind : device_kinds()) {
    const Presence presence = kind.presence_for(config.device, root);
    if (presence == Presence::None) continue;
    try {
      return start_backend(kind, config);
    } catch (const Error& error) {
      if (presence == Presence::Certain) refuse_gpu(kind, error.diagnostic(), config, root);
      notify(fmt::format("not using {}: {}", kind.name, error.what()));
    }
  }
  return start_backend(device_kind("cpu"), config);
}

void check_products(const Compute& compute, const DeviceConfig& config) {
  const ProductFormat format = compute.products();
  const std::string& place = config.products_place;
  const std::string& setting = config.products_setting;
  const bool is_fp32_wanted = config.precision == Precision::Fp32;
  if (compute.is_host() && format == ProductFormat::Bf16 && !is_fp32_wanted) return;  // It is as `bf16: true` there.
  if (compute.is_host() && format != ProductFormat::Bf16 && !(is_byte(format) && is_all_plain(config)))
    refuse("{}: {} needs a GPU, but this run is on the CPU; remove it", place, setting);
  if (compute.dtype != DType::BF16)
    refuse("{}: {} needs bf16, but this run uses {}; turn `bf16` on, or remove it", place, setting,
           compute.description());
  const bool is_stand_in = compute.kind == nullptr;
  if (is_byte(format) || is_stand_in || compute.info.fp16_products == (format == ProductFormat::Fp16)) return;
  refuse("{}: {} is not available on the {}; remove it, and the products run in {}", place, setting, compute.info.name,
         compute.info.fp16_products ? "fp16, with bf16's range" : "bf16");
}

Compute with_precision(StartedBackend started, const DeviceConfig& config, const Notify& notify) {
  Compute compute{
      .backend = std::make_shared<KernelSwitch>(std::move(started.backend)), .config = config, .kind = started.kind};
  compute.info = compute.backend->info();
  if (!compute.info.notice.empty()) notify(compute.info.notice);
  for (const std::string& op : config.reference_ops) {
    while (compute.backend->use_plainer_kernel(op)) continue;
  }
  const Precision wanted = config.precision;
  const bool wants_fp32 = wanted == Precision::Fp32 || (wanted == Precision::Auto && compute.is_host());
  if (!wants_fp32 && compute.info.computes_bf16) compute.dtype = DType::BF16;
  if (config.products) check_products(compute, config);
  if (wanted == Precision::Fp16 && !compute.info.fp16_products) {
    notify(fmt::format("`fp16` is promoted to {}, which cannot overflow as fp16 does", name_of(compute.dtype)));
  } else if (wanted == Precision::Bf16 && !compute.info.computes_bf16 && !compute.info.bf16_products) {
    notify(fmt::format("`bf16` is promoted to fp32: this {} has no bf16 arithmetic", compute.info.name));
  }
  return compute;
}

}  // namespace

std::string Compute::description() const {
  const bool has_other_products = info.bf16_products || (dtype == DType::BF16 && products() != ProductFormat::Bf16);
  return fmt::format("{} in {}{}", info.name, name_of(dtype),
                     has_other_products ? fmt::format(" with {} products", name_of(products())) : "");
}

Compute open_compute(const DeviceConfig& config, const Notify& notify, const std::filesystem::path& root) {
  return with_precision(choose_backend(config, notify, root), config, notify);
}

Compute start_compute(const DeviceKind& kind, const DeviceConfig& config) {
  return with_precision(start_backend(kind, config), config, [](const std::string& /*notice*/) {});
}

Compute open_compute_for_planning(const DeviceConfig& config, const Notify& notify) {
  StartedBackend started;
  try {
    started = choose_backend(config, notify);
  } catch (const InputError& error) {
    if (!config.memory_limit) refuse("{}, or give a `memory_limit` to plan for", error.what());
    const std::string name = config.device == "auto" ? "GPU" : config.device;
    notify(fmt::format(
        "there is no {} device here{}: the plan allows 1 GiB for its driver and the kernels' scratch memory", name,
        config.device == "auto" ? " that works" : ""));
    started.backend = std::make_unique<AbsentGpu>(name, *config.memory_limit);
  }
  return with_precision(std::move(started), config, notify);
}

int count_gpus(const DeviceConfig& config) { return count_gpus_for(config.device).best; }

void check_kernels(const Compute& compute, const ModelSpec& model, const Workload& workload, const Notify& notify) {
  KernelFindings findings;
  try {
    // Preference losses are computed on the host. All that they add on the device is a model without its adapters.
    Workload supervised = workload;
    supervised.preference = {};
    supervised.sharding = {};
    check_kernels(*compute.backend, model, supervised, findings);
    if (workload.preference.has_reference() && !model.adapters.empty()) {
      ModelSpec base = model;
      base.adapters.clear();
      supervised.trains = false;
      check_kernels(*compute.backend, base, supervised, findings);
    }
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    for (const std::string& fault : findings.faults) notify(fault);
    fail("{}; run `burnish doctor`, or choose another `device`", error.what());
  }
  for (const std::string& fault : findings.faults) notify(fault);
}

}  // namespace burnish
