// Runs side by side. docs/compare.md describes it.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "burnish/error.h"

namespace burnish {

/// Takes output folders or checkpoints, and returns a table in lines of text: the settings that differ, the losses and
/// the metrics. If a `page` is named, it writes the same there, with the runs' curves.
std::string compare(std::span<const std::filesystem::path> folders, const std::filesystem::path& page = {});

}  // namespace burnish
