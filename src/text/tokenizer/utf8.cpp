#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

namespace burnish::tokenizer {
namespace {

/// How many bytes at the start of `bytes` are, or could begin, one character (Unicode's table 3-7).
size_t well_formed_prefix(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  int least = 0x80;
  int most = 0xbf;
  if (lead == 0xe0) least = 0xa0;
  if (lead == 0xed) most = 0x9f;
  if (lead == 0xf0) least = 0x90;
  if (lead == 0xf4) most = 0x8f;
  size_t size = 1;
  for (; size < character_size(bytes[0]) && size < bytes.size(); ++size) {
    const auto byte = static_cast<unsigned char>(bytes[size]);
    if (byte < least || byte > most) break;
    least = 0x80;
    most = 0xbf;
  }
  return size;
}

}  // namespace

std::string to_utf8(char32_t character) {
  utf8proc_uint8_t bytes[4];
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes);
  return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(size)};
}

bool is_valid_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t size = well_formed_prefix(bytes);
    if (size != character_size(bytes[0])) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t size = well_formed_prefix(bytes);
    text += size == character_size(bytes[0]) ? bytes.substr(0, size) : "\uFFFD";
    bytes.remove_prefix(size == 0 ? 1 : size);
  }
  return text;
}

}  // namespace burnish::tokenizer
