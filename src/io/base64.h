#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace burnish {

/// With the standard alphabet, and padded.
std::string to_base64(std::string_view bytes);

/// Takes either alphabet, with or without padding, and passes over white space. Nothing if the text is not Base64.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace burnish
