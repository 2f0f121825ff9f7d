// What the readers of the pipeline's stages share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"

namespace burnish::tokenizer {

/// The steps of a stage: none if it is null, and those in its member `list` if it is a Sequence.
std::vector<JsonField> steps_of(const JsonField& stage, std::string_view list);

/// Refuses a step by its type's name.
[[noreturn]] void reject_type(const JsonField& step, std::string_view supported);

/// A string of exactly one character.
const std::string& one_character(const JsonField& field);

/// The settings that Metaspace's pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { Always, First, Never };

  explicit Metaspace(const JsonField& step);

  std::string replacement;  ///< Stands for a space.
  Prepend prepend = Prepend::Always;
};

/// Byte-level BPE spells each byte as a printable character: its Latin-1 one, or else the next from U+0100.
constexpr char32_t byte_character(unsigned char byte) {
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
  return byte == 0xad ? 0x143 : byte;
}

/// One more than the largest byte_character.
inline constexpr char32_t kByteCharactersEnd = 0x144;

}  // namespace burnish::tokenizer
