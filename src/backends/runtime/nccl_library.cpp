#include "backends/runtime/nccl_library.h"

#include <filesystem>
#include <vector>

#include "backends/runtime/check.h"
#include "core/error.h"
#include "platform/shared_library.h"
#include "platform/system.h"

namespace burnish::runtime {
namespace {

namespace fs = std::filesystem;

constexpr bool kIsNvidia = std::string_view(kRuntimeName) == "CUDA";
constexpr std::string_view kName = kIsNvidia ? "NCCL" : "RCCL";
constexpr std::string_view kFile = kIsNvidia ? "libnccl.so.2" : "librccl.so.1";

/// The loader's own path, then the toolkit's folder, and then the copy that torch brings to a Python environment.
std::vector<fs::path> places_to_look() {
  if (const auto named = environment_variable("BURNISH_NCCL")) return {*named};
  const fs::path toolkit =
      environment_variable(kIsNvidia ? "CUDA_HOME" : "ROCM_PATH").value_or(kIsNvidia ? "/usr/local/cuda" : "/opt/rocm");
  std::vector<fs::path> places = {kFile, toolkit / "lib" / kFile};
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const auto root = environment_variable(variable);
    if (!root) continue;
    std::error_code missing;
    for (const auto& python : fs::directory_iterator(fs::path(*root) / "lib", missing)) {
      const fs::path file =
          python.path() / "site-packages" / (kIsNvidia ? "nvidia/nccl/lib/libnccl.so.2" : "torch/lib/librccl.so");
      if (fs::exists(file, missing)) places.push_back(file);
    }
  }
  return places;
}

SharedLibrary open_library() {
  std::string problem;
  for (const fs::path& place : places_to_look()) {
    try {
      return SharedLibrary(place);
    } catch (const Error& error) {
      if (problem.empty()) problem = error.what();
    }
  }
  fail("several GPUs need {0}, but {1}; install {0}, name its file in BURNISH_NCCL, or set `devices: 1`", kName,
       problem);
}

}  // namespace

NcclLibrary::NcclLibrary() {
  const SharedLibrary library = open_library();
  const auto find = [&]<typename Function>(Function*& function, const char* symbol) {
    if (!library.defines(symbol)) fail("this {} lacks {}; install version 2.13 or newer", kName, symbol);
    function = library.function<Function>(symbol);
  };
  int (*get_version)(int*) = nullptr;
  find(get_version, "ncclGetVersion");
  find(get_unique_id, "ncclGetUniqueId");
  find(init_rank, "ncclCommInitRank");
  find(get_async_error, "ncclCommGetAsyncError");
  find(destroy, "ncclCommDestroy");
  find(abort, "ncclCommAbort");
  find(group_start, "ncclGroupStart");
  find(group_end, "ncclGroupEnd");
  find(reduce, "ncclReduce");
  find(broadcast, "ncclBroadcast");
  find(all_reduce, "ncclAllReduce");
  find(get_error_string, "ncclGetErrorString");
  find(get_last_error, "ncclGetLastError");
  int version = 0;
  get_version(&version);
  name = fmt::format("{} {}.{}.{}", kName, version / 10000, version / 100 % 100, version % 100);
}

void NcclLibrary::check(int result, std::string_view action) const {
  if (result == 0) return;
  fail("{} could not {}: {}. {}", name, action, get_error_string(result), get_last_error(nullptr));
}

}  // namespace burnish::runtime
