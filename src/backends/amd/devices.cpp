#include "backends/amd/devices.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "platform/files.h"

namespace burnish::amd {

std::string_view without_features(std::string_view architecture) {
  return architecture.substr(0, architecture.find(':'));
}

bool is_apu(std::string_view architecture) {
  constexpr std::string_view kApus[] = {"gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103"};
  return architecture.starts_with("gfx115") || std::ranges::find(kApus, architecture) != std::end(kApus);
}

void check_architecture(std::string_view architecture, std::string_view built) {
  for (std::string_view rest = built; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    if (without_features(name) == architecture) return;
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
  }
  fail(
      "the GPU is {0}, and this build has code only for {1}; run `scripts/build -DCMAKE_HIP_ARCHITECTURES={0}`, or "
      "choose another GPU with HIP_VISIBLE_DEVICES",
      architecture, built);
}

bool takes_host_memory(std::string_view architecture, int64_t total_bytes, const std::filesystem::path& device_folder) {
  const std::filesystem::path set_aside = device_folder / "mem_info_vram_total";
  // An MI300A has one memory, and reports all of it as the GPU's own.
  if (architecture == "gfx942" || !path_exists(set_aside)) return true;
  return total_bytes > std::strtoll(read_file(set_aside).c_str(), nullptr, 10);
}

}  // namespace burnish::amd
