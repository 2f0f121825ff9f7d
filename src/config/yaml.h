#pragma once

#include <string>
#include <string_view>

#include "config/setting.h"

namespace burnish {

/// The source of a config that the user has not seen. Its places have no line numbers.
inline constexpr std::string_view kDraftPlace = "the config";

/// Parses one YAML document, with its aliases and `<<` merges resolved. `source` is the file's name, and `path` the
/// name of the whole value if it is part of a config. A syntax error or a repeated key is an InputError.
Setting parse_yaml(std::string_view text, const std::string& source, const std::string& path = {});

}  // namespace burnish
