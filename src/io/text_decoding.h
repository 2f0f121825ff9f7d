// Turns a text file, however it was saved, into UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/notify.h"
#include "io/bytes.h"

namespace burnish {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Valid UTF-8, with no NUL and no leading byte-order mark, from UTF-8, UTF-16 or UTF-32. Nothing marks Windows-1252,
/// so that is a guess, and made only if there is a `notify` to say so. Anything else is refused with its line. `name`
/// starts each message.
Bytes decode_text(const Bytes& bytes, std::string_view name, const Notify& notify = {});

/// A config, template or other file that is read whole, through decode_text.
std::string read_text_file(const std::filesystem::path& path, const Notify& notify = {});

}  // namespace burnish
