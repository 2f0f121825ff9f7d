#pragma once

#include <span>
#include <string_view>

#include "burnish/config.h"
#include "config/setting.h"

namespace burnish {

/// The place of the overrides of a command that has no config.
inline constexpr const char* kCommandLine = "command line";

/// Whether a dotted key's value is text even if it starts with a bracket or a brace.
bool takes_only_text(std::string_view key);

/// Changes the mapping `config` as if the file had said so. An override that is given twice is an InputError.
void apply_overrides(std::span<const Override> overrides, Setting& config, const std::string& place = kCommandLine);

}  // namespace burnish
