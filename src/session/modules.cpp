#include "session/modules.h"

#include <algorithm>

#include "core/error.h"
#include "platform/files.h"
#include "platform/host.h"
#include "platform/shared_library.h"

namespace burnish {
namespace {

constexpr DeviceKind kKinds[] = {{"cuda", "the CUDA toolkit", "dev/nvidiactl", "nvidia"},
                                 {"hip", "ROCm", "dev/kfd", "amdgpu"},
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

}  // namespace

bool DeviceKind::is_present(const std::filesystem::path& root) const {
  return driver_file.empty() || path_exists(root / driver_file);
}

bool DeviceKind::may_be_present(const std::filesystem::path& root) const {
  return is_present(root) || path_exists(root / kWslFile) || path_exists(root / "sys/module" / driver);
}

std::vector<std::filesystem::path> DeviceKind::device_files(const std::filesystem::path& root) const {
  if (driver_file.empty() || !is_present(root)) return {};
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
  if (kind.name != "hip" || path_exists(root / kWslFile)) return {};
  const std::vector<std::filesystem::path> nodes = render_nodes(root);
  if (!kind.is_present(root) || nodes.empty()) {
    return fmt::format(
        "{} is missing; load the amdgpu driver, and give a container `--device /dev/kfd --device /dev/dri`",
        kind.is_present(root) ? "/dev/dri/renderD*" : "/dev/kfd");
  }
  const bool reaches_driver = can_read_and_write(root / kind.driver_file);
  if (reaches_driver && std::ranges::any_of(nodes, can_read_and_write)) return {};
  return fmt::format("this user may not open {}; run `sudo usermod -aG render,video $USER`, and log in again",
                     reaches_driver ? "/dev/dri/renderD*" : "/dev/kfd");
}

CreateBackend* load_module(const DeviceKind& kind) {
  const std::filesystem::path path = module_path(kind.name);
  if (!path_exists(path)) {
    fail("this build has no {} back end ({} is missing); install {} and run scripts/build", kind.name, path.string(),
         kind.toolkit);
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
