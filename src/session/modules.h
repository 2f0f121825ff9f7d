// The back ends that are loaded on demand, and why one may not load.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "ranks/collectives.h"

namespace burnish {

enum class Presence : uint8_t {
  None,      ///< There is no sign of such a device, or the user has hidden all of them.
  Possible,  ///< WSL does not say whose GPU it has.
  Certain,   ///< Though its driver may be missing, or a container may not have been given it.
};

struct DeviceKind {
  std::string_view name;
  std::string_view toolkit;  ///< What building and running it needs.
  std::string_view vendor;
  std::string_view driver_file;  ///< Exists where such a GPU can be reached.
  std::string_view driver;       ///< The kernel's module, which shows in /sys even in a container without the GPU.
  std::string_view wsl_file;     ///< Shows that WSL's GPU is of this kind.

  /// /dev and /sys are looked for under `root`. The CPU is always there.
  Presence presence(const std::filesystem::path& root = "/") const;
  /// The same for a GPU, as the key `device` leaves it: one that it names counts as present, and then no other does.
  Presence presence_for(std::string_view device, const std::filesystem::path& root = "/") const;
  /// Whether its driver may pin less of the host's memory than is free. AMD's has a cap, and so has WSL.
  bool may_cap_pinning() const;
  /// The files through which this user reaches the driver.
  std::vector<std::filesystem::path> device_files(const std::filesystem::path& root = "/") const;
};

/// In the order of preference, the CPU last.
std::span<const DeviceKind> device_kinds();
/// An unknown name is an InputError.
const DeviceKind& device_kind(std::string_view name);

/// Empty, or why this user cannot reach the driver, with a remedy.
std::string access_problem(const DeviceKind& kind, const std::filesystem::path& root = "/");

struct GpuCount {
  int best = 0;  ///< The one with the most memory, and those that are like it. They come first.
  int usable = 0;
};

/// Of the kind that the key `device` leads to. None if that is the CPU, or a GPU that cannot be used.
GpuCount count_gpus_for(std::string_view device);

/// These throw an Error with a remedy.
CreateBackend* load_module(const DeviceKind& kind);
std::unique_ptr<Backend> load_backend(const DeviceKind& kind, const BackendOptions& options);
/// For a kind of GPU, as ChooseDevice says.
int choose_device(const DeviceKind& kind, int index);
std::unique_ptr<Collectives> load_collectives(const DeviceKind& kind, Backend& backend);

}  // namespace burnish
