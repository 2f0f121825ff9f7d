#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Python's view of UTF-8 text: a sequence of code points.
namespace burnish::jinja {

struct CodePoint {
  char32_t value;
  size_t size;  ///< In bytes.
};

/// The first and last code point of a text that is not empty. A stray byte reads as U+FFFD of size 1.
CodePoint first_code_point(std::string_view text);
CodePoint last_code_point(std::string_view text);

size_t count_code_points(std::string_view text);
/// The offset in bytes of code point `index`, or the size of the text if it has too few.
size_t code_point_offset(std::string_view text, size_t index);
std::string to_utf8(char32_t code_point);

bool is_space(char32_t code_point);
bool is_printable(char32_t code_point);
bool is_letter(char32_t code_point);
bool is_digit(char32_t code_point);
bool is_lower(char32_t code_point);
bool is_upper(char32_t code_point);

/// In UTF-8, because the result can be several code points: "ß" becomes "SS".
std::string to_upper(char32_t code_point);
std::string to_lower(char32_t code_point);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace burnish::jinja
