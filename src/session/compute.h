#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "check/kernel_switch.h"
#include "config/run_config.h"
#include "core/notify.h"
#include "train/planner.h"

namespace burnish {

struct DeviceKind;

/// The device that a command runs on, and the arithmetic that it uses there. Copies share the back end.
struct Compute {
  std::shared_ptr<KernelSwitch> backend;
  DeviceConfig config;
  DeviceInfo info;
  DType dtype = DType::F32;
  const DeviceKind* kind = nullptr;
  int host_sharers = 1;  ///< The ranks that divide this machine's memory between them.

  bool is_host() const { return info.total_memory == 0; }
  /// It means nothing in fp32.
  ProductFormat products() const {
    return config.products.value_or(info.fp16_products ? ProductFormat::Fp16 : ProductFormat::Bf16);
  }
  /// "NVIDIA H100 in bf16".
  std::string description() const;
};

/// Loads the back end that `config` names, or for `auto` that of a GPU, or the CPU's if the machine has none. A GPU
/// that is named or present, but cannot be used, is an InputError. /dev and /sys are looked for under `root`.
Compute open_compute(const DeviceConfig& config, const Notify& notify, const std::filesystem::path& root = "/");

/// The same for one kind of device, without notices. It throws an Error that says why that does not work.
Compute start_compute(const DeviceKind& kind, const DeviceConfig& config);

/// Like open_compute, but if there is a memory limit to plan for, a missing GPU gets a stand-in that computes nothing.
Compute open_compute_for_planning(const DeviceConfig& config, const Notify& notify);

/// How many GPUs open_compute could choose from. 0 if it would take the CPU.
int count_gpus(const DeviceConfig& config);

/// Compares the kernels that the run will use with the reference, and replaces those that fail, with a notice. It must
/// come before the plan, which depends on them. Throws an Error if an op has no kernel that works.
void check_kernels(const Compute& compute, const ModelSpec& model, const Workload& workload, const Notify& notify);

}  // namespace burnish
