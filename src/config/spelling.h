// A config as people type it, or paste it from a web page or a chat.
#pragma once

#include <string>
#include <string_view>

#include "config/setting.h"

namespace burnish {

/// As parse_yaml, but it takes a Markdown fence, tabs or no-break spaces in the indentation, and a no-break space after
/// a key. Refuses tabs whose width would change the meaning.
Setting parse_config(std::string_view text, const std::string& source);

/// Gives each key, and each value that is a word from a list, its usual spelling: `LORA` and `lora.` become `lora`.
/// Whatever is valid as it stands is left alone, and so is whatever would still be wrong.
void respell(Setting& config);

}  // namespace burnish
