// Each target gives any bytes to one parser, and returns whether it accepted them. A refusal must be an InputError that
// says where the fault is. Any other exception, a crash or a broken property is a finding.
#pragma once

#include <stdexcept>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace burnish {

/// A config file, then optionally overrides, as lines of `key=value`.
bool fuzz_config(std::string_view input);

/// A table in any encoding. One without rows counts as refused.
bool fuzz_csv(std::string_view input);

/// A JPEG, PNG or WebP file. A large image counts as refused.
bool fuzz_image(std::string_view input);

/// A template, then optionally a JSON object with `messages`, `tools` and further variables.
bool fuzz_jinja(std::string_view input);

/// A text, then optionally a tokenizer.json.
bool fuzz_tokenizer(std::string_view input);

/// A header, then the tensors' bytes; or a whole file; or an index of shards.
bool fuzz_safetensors(std::string_view input);

/// Stands between the two parts of an input.
inline constexpr std::string_view kPartSeparator = "\n====\n";

/// The second part is empty if there is no separator.
inline std::pair<std::string_view, std::string_view> parts_of(std::string_view input) {
  const size_t at = input.find(kPartSeparator);
  if (at == std::string_view::npos) return {input, ""};
  return {input.substr(0, at), input.substr(at + kPartSeparator.size())};
}

inline void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error(fmt::format("broken property: {}", property));
}

/// Whether `action` ends without a refusal. The message of one must start with `place`.
bool is_accepted(std::string_view place, const auto& action) {
  try {
    action();
    return true;
  } catch (const InputError& error) {
    require(std::string_view(error.what()).starts_with(place),
            fmt::format("\"{}\" starts with its place", error.what()));
    return false;
  }
}

/// Whether a UTF-8 text can be cut at `offset`.
inline bool is_between_characters(std::string_view text, size_t offset) {
  return offset == text.size() || (offset < text.size() && (text[offset] & 0xc0) != 0x80);
}

}  // namespace burnish
