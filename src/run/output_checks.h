// What a run asks of its output folder before it takes a step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "config/run_config.h"
#include "run/checkpoint.h"

namespace burnish {

/// A run must not move, replace or remove what it starts from.
void check_output_dir(const RunConfig& config, const std::filesystem::path& base);

/// Whether this very run has finished in the folder. Throws if it has diverged there. With `awaits_rate`, the record
/// stands for any rate that `auto` may choose.
bool has_ended_in(const std::filesystem::path& folder, const RunRecord& record, bool awaits_rate);

/// Throws an InputError if the folder's disk has less than `needed`. `noun` names the result.
void check_disk_space(const std::filesystem::path& folder, int64_t needed, std::string_view noun);

}  // namespace burnish
