#include "backends/runtime/nccl_library.h"

#include <filesystem>
#include <optional>
#include <vector>

#include "backends/discovery/libraries.h"
#include "backends/runtime/check.h"
#include "core/error.h"
#include "platform/shared_library.h"
#include "platform/system.h"

namespace burnish::runtime {
namespace {

namespace fs = std::filesystem;

constexpr bool kIsNvidia = std::string_view(kRuntimeName) == "CUDA";
constexpr std::string_view kName = kIsNvidia ? "NCCL" : "RCCL";

std::vector<fs::path> places_to_look() {
  if (const auto named = environment_variable("BURNISH_NCCL")) return {*named};
  if (kIsNvidia) return discovery::nvidia_library_places({discovery::kNccl});
  const fs::path runtime = file_that_holds(reinterpret_cast<void*>(&BURNISH_RUNTIME(Free)));
  return discovery::rocm_library_places("librccl.so.1", runtime);
}

SharedLibrary open_library() try {
  std::optional<SharedLibrary> library;
  discovery::use_first_of(places_to_look(), [&](const fs::path& place) { library.emplace(place); });
  return std::move(library).value();
} catch (const Error& error) {
  fail("several GPUs need {0}, but {1}; install {0}, name its file in BURNISH_NCCL, or set `devices: 1`", kName,
       error.what());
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
