// Reading a mapped file past its end, after another program has cut it, raises SIGBUS.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "burnish/cut_files.h"

namespace burnish {

/// From now on, such a fault in these bytes ends the process with status 2 and a message that names the file, unless
/// there is a CutFileGuard. Every save is atomic, so what is on the disk stays whole. Faults elsewhere go to the
/// handler that was there before.
void watch_mapping(std::span<const std::byte> bytes, const std::filesystem::path& path);

void forget_mapping(std::span<const std::byte> bytes);

}  // namespace burnish
