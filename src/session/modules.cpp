#include "session/modules.h"

#include <algorithm>
#include <fstream>

#include "backends/discovery/gpus.h"
#include "core/error.h"
#include "platform/files.h"
#include "platform/host.h"
#include "platform/shared_library.h"
#include "platform/system.h"

namespace burnish {
namespace {

constexpr DeviceKind kKinds[] = {
    {"cuda", "the CUDA toolkit", "NVIDIA", "dev/nvidiactl", "nvidia", "usr/lib/wsl/lib/libcuda.so.1"},
    {"hip", "ROCm", "AMD", "dev/kfd", "amdgpu", "opt/rocm"},
    {"cpu", "oneDNN and Highway"}};

/// Under WSL, every GPU is reached through this one file.
constexpr std::string_view kWslFile = "dev/dxg";

std::vector<std::filesystem::path> render_nodes(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> nodes;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(root / "dev/dri", missing)) {
    if (entry.path().filename().string().starts_with("renderD")) nodes.push_back(entry.path());
  }
  std::ranges::sort(nodes);
  return nodes;
}

/// It shows on the bus even without a driver. Class 03 is that of graphics and 3D controllers.
bool has_nvidia_card(const std::filesystem::path& root) {
  const auto starts = [](const std::filesystem::path& file, std::string_view start) {
    std::string word;
    std::ifstream(file) >> word;
    return word.starts_with(start);
  };
  std::error_code missing;
  for (const auto& device : std::filesystem::directory_iterator(root / "sys/bus/pci/devices", missing)) {
    if (starts(device.path() / "vendor", "0x10de") && starts(device.path() / "class", "0x03")) return true;
  }
  return false;
}

/// These are the usual ways to ask for no GPU, and Slurm's for a job without one. HIP also follows CUDA's variable.
bool is_hidden(const DeviceKind& kind) {
  const auto hides = [](const char* variable) {
    const std::optional<std::string> value = environment_variable(variable);
    return is_variable_empty(variable) || value == "-1" || value == "NoDevFiles";
  };
  if (kind.name != "hip") return hides("CUDA_VISIBLE_DEVICES");
  const bool has_own = environment_variable("HIP_VISIBLE_DEVICES").has_value();
  return hides("HIP_VISIBLE_DEVICES") || hides("ROCR_VISIBLE_DEVICES") || (!has_own && hides("CUDA_VISIBLE_DEVICES"));
}

}  // namespace

Presence DeviceKind::presence(const std::filesystem::path& root) const {
  if (driver_file.empty()) return Presence::Certain;
  if (is_hidden(*this)) return Presence::None;
  if (path_exists(root / kWslFile)) return path_exists(root / wsl_file) ? Presence::Certain : Presence::Possible;
  const bool is_there = path_exists(root / driver_file) || path_exists(root / "sys/module" / driver) ||
                        (name == "cuda" && has_nvidia_card(root));
  return is_there ? Presence::Certain : Presence::None;
}

Presence DeviceKind::presence_for(std::string_view device, const std::filesystem::path& root) const {
  if (name == "cpu") return Presence::None;
  if (device == "auto") return presence(root);
  return device == name ? Presence::Certain : Presence::None;
}

bool DeviceKind::may_cap_pinning() const { return name == "hip" || path_exists(std::filesystem::path("/") / kWslFile); }

std::vector<std::filesystem::path> DeviceKind::device_files(const std::filesystem::path& root) const {
  if (driver_file.empty() || !path_exists(root / driver_file)) return {};
  std::vector<std::filesystem::path> files = name == "hip" ? render_nodes(root) : std::vector<std::filesystem::path>();
  std::erase_if(files, [](const std::filesystem::path& file) { return !can_read_and_write(file); });
  files.insert(files.begin(), root / driver_file);
  return files;
}

std::span<const DeviceKind> device_kinds() { return kKinds; }

const DeviceKind& device_kind(std::string_view name) {
  const auto* kind = std::ranges::find(kKinds, name, &DeviceKind::name);
  if (kind == std::end(kKinds)) refuse("there is no device `{}`; choose auto, cpu, cuda or hip", name);
  return *kind;
}

std::string access_problem(const DeviceKind& kind, const std::filesystem::path& root) {
  if (kind.driver_file.empty() || path_exists(root / kWslFile)) return {};
  const bool has_driver = path_exists(root / kind.driver_file);
  if (kind.name == "cuda")
    return has_driver ? "" : "/dev/nvidiactl is missing; install NVIDIA's driver, and give a container `--gpus all`";
  const std::vector<std::filesystem::path> nodes = render_nodes(root);
  if (!has_driver || nodes.empty()) {
    return fmt::format(
        "{} is missing; load the amdgpu driver, and give a container `--device /dev/kfd --device /dev/dri`",
        has_driver ? "/dev/dri/renderD*" : "/dev/kfd");
  }
  const bool reaches_driver = can_read_and_write(root / kind.driver_file);
  if (reaches_driver && std::ranges::any_of(nodes, can_read_and_write)) return {};
  return fmt::format("this user may not open {}; run `sudo usermod -aG render,video $USER`, and log in again",
                     reaches_driver ? "/dev/dri/renderD*" : "/dev/kfd");
}

GpuCount count_gpus_for(std::string_view device) {
  for (const DeviceKind& kind : kKinds) {
    const Presence presence = kind.presence_for(device);
    if (presence == Presence::None) continue;
    try {
      const int usable = choose_device(kind, 0);
      const SharedLibrary module(module_path(kind.name));
      return {module.function<discovery::CountBestGpus>(discovery::kCountBestGpusSymbol)(), usable};
    } catch (const Error&) {
      if (presence == Presence::Certain) break;  // Starting the back end says why.
    }
  }
  return {};
}

CreateBackend* load_module(const DeviceKind& kind) {
  const std::filesystem::path path = module_path(kind.name);
  if (!path_exists(path)) {
    fail(
        "this build has no {} back end ({} is missing); install {} and run scripts/build, or install a package that "
        "has it",
        kind.name, path.string(), kind.toolkit);
  }
  try {
    return SharedLibrary(path).function<CreateBackend>(kCreateBackendSymbol);
  } catch (const Error& error) {
    fail(
        "{}; add the folder of that library to LD_LIBRARY_PATH, or run scripts/build to build for the version of {} "
        "that is installed",
        error.what(), kind.toolkit);
  }
}

std::unique_ptr<Backend> load_backend(const DeviceKind& kind, const BackendOptions& options) {
  CreateBackend* create = load_module(kind);
  try {
    return std::unique_ptr<Backend>(create(options));
  } catch (const Error& error) {
    const std::string problem = access_problem(kind);
    if (problem.empty()) throw;
    fail("{}. Also, {}", error.what(), problem);
  }
}

int choose_device(const DeviceKind& kind, int index) {
  load_module(kind);
  return SharedLibrary(module_path(kind.name)).function<ChooseDevice>(kChooseDeviceSymbol)(index);
}

std::unique_ptr<Collectives> load_collectives(const DeviceKind& kind, Backend& backend) {
  const std::filesystem::path path = module_path(kind.name == "cpu" ? "mpi" : kind.name);
  if (!path_exists(path)) {
    fail("several ranks on the CPU need MPI, but {} is missing; run `scripts/install mpi`, and then scripts/build",
         path.string());
  }
  return std::unique_ptr<Collectives>(
      SharedLibrary(path).function<CreateCollectives>(kCreateCollectivesSymbol)(backend));
}

}  // namespace burnish
