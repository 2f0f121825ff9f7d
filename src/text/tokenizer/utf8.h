#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace burnish::tokenizer {

/// The bytes of the character that starts with `lead`, in valid UTF-8.
constexpr size_t character_size(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  if (byte < 0xe0) return byte < 0xc0 ? 1 : 2;
  return byte < 0xf0 ? 3 : 4;
}

/// The character that starts at `position` of valid UTF-8.
constexpr char32_t character_at(std::string_view text, size_t position) {
  const size_t size = character_size(text[position]);
  char32_t character = static_cast<unsigned char>(text[position]) & (size == 1 ? 0x7fU : 0x7fU >> size);
  for (size_t i = 1; i < size; ++i)
    character = character << 6 | (static_cast<unsigned char>(text[position + i]) & 0x3fU);
  return character;
}

/// Where the character before `position` starts, in valid UTF-8.
constexpr size_t previous_character(std::string_view text, size_t position) {
  do {
    --position;
  } while ((static_cast<unsigned char>(text[position]) & 0xc0) == 0x80);
  return position;
}

std::string to_utf8(char32_t character);

bool is_valid_utf8(std::string_view bytes);

/// `bytes` with U+FFFD for each broken or unfinished character.
std::string repair_utf8(std::string_view bytes);

}  // namespace burnish::tokenizer
