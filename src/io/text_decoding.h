// Turns a text file into UTF-8.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/bytes.h"

namespace burnish {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Whether iconv can read an encoding of this name.
bool is_known_encoding(const std::string& name);

/// Valid UTF-8, with no NUL and no leading byte-order mark. The encoding is what such a mark says, or else `encoding`,
/// or else UTF-8; nothing is guessed. Give an empty `encoding` for a data set whose key of that name is unset, so that
/// a refusal can point to the key. `name` starts each message.
Bytes decode_text(const Bytes& bytes, std::string_view name, const std::optional<std::string>& encoding = {});

/// What a model wrote is often pasted with its Markdown fence. The first line's end stays, for line numbers.
Bytes without_fence(const Bytes& text, std::string_view name);

/// What "user", " User." and its fullwidth spelling have in common: NFKC and case folded, without the spaces around it
/// or a closing period. It is for words from a fixed list, and never for the user's own text.
std::string plain_word(std::string_view word);

/// A config, template or other file that is read whole, through decode_text.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace burnish
