#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace burnish::amd {

/// "gfx942" of "gfx942:sramecc+:xnack-".
std::string_view without_features(std::string_view architecture);

/// Whether only processors' graphics have this architecture. HIP's own `integrated` is not to be relied on for them.
bool is_apu(std::string_view architecture);

/// Throws an Error with a remedy unless `architecture` is among those that were `built`, which spaces separate.
void check_architecture(std::string_view architecture, std::string_view built);

/// Whether an integrated GPU's `total_bytes` come out of the memory that the host's programs use, rather than from a
/// part that the firmware set aside. `device_folder` is its folder in /sys.
bool takes_host_memory(std::string_view architecture, int64_t total_bytes, const std::filesystem::path& device_folder);

}  // namespace burnish::amd
