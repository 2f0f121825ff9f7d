#include "text/jinja/unicode.h"

#include <array>

#include <utf8proc.h>

namespace burnish::jinja {
namespace {

constexpr CodePoint kStrayByte{.value = 0xFFFD, .size = 1};

utf8proc_int32_t raw(char32_t code_point) { return static_cast<utf8proc_int32_t>(code_point); }

bool in_categories(char32_t code_point, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(raw(code_point));
  return first <= category && category <= last;
}

}  // namespace

CodePoint first_code_point(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {.value = bytes[0], .size = 1};
  utf8proc_int32_t value = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size()), &value);
  return size < 0 ? kStrayByte : CodePoint{.value = static_cast<char32_t>(value), .size = static_cast<size_t>(size)};
}

CodePoint last_code_point(std::string_view text) {
  size_t size = 1;
  while (size < 4 && size < text.size() && (text[text.size() - size] & 0xC0) == 0x80) ++size;
  const CodePoint last = first_code_point(text.substr(text.size() - size));
  return last.size == size ? last : kStrayByte;
}

size_t count_code_points(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_code_point(text).size);
  return count;
}

size_t code_point_offset(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) offset += first_code_point(text.substr(offset)).size;
  return offset;
}

std::string to_utf8(char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(raw(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

bool is_space(char32_t code_point) {
  if (code_point < 0x80) return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ');
  return code_point == 0x85 || in_categories(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_printable(char32_t code_point) {
  return code_point == ' ' || in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code_point) { return in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t code_point) { return utf8proc_category(raw(code_point)) == UTF8PROC_CATEGORY_ND; }
bool is_lower(char32_t code_point) { return utf8proc_category(raw(code_point)) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code_point) { return utf8proc_category(raw(code_point)) == UTF8PROC_CATEGORY_LU; }

std::string to_upper(char32_t code_point) {
  return code_point == U'ß' ? "SS" : to_utf8(static_cast<char32_t>(utf8proc_toupper(raw(code_point))));
}

std::string to_lower(char32_t code_point) {
  return code_point == U'İ' ? "i\u0307" : to_utf8(static_cast<char32_t>(utf8proc_tolower(raw(code_point))));
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_code_point(text).value)) text.remove_prefix(first_code_point(text).size);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_code_point(text).value)) text.remove_suffix(last_code_point(text).size);
  return text;
}

}  // namespace burnish::jinja
