#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/notify.h"
#include "engine/config/run_config.h"
#include "ops/backend.h"

namespace burnish {

/// The device that a command runs on, and the arithmetic that it uses there.
struct Compute {
  std::unique_ptr<Backend> backend;
  DeviceInfo info;
  DType dtype = DType::F32;

  bool is_host() const { return info.total_memory == 0; }
  /// "NVIDIA H100 in bf16".
  std::string description() const;
};

/// Loads the back end that `config` names, or for `auto` the best one that works. A named device that is missing is an
/// InputError, which starts with `place`.
Compute open_compute(const DeviceConfig& config, const std::string& place, const Notify& notify);

/// Like open_compute, but if there is a memory limit to plan for, a missing GPU gets a stand-in that computes nothing.
Compute open_compute_for_planning(const DeviceConfig& config, const std::string& place, const Notify& notify);

}  // namespace burnish
