// Character properties as the `tokenizers` library sees them: its regular expressions know Unicode 16, and its
// normalisation Unicode 9. The system's PCRE2 and utf8proc lie between the two, and these functions bridge both gaps.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace burnish::tokenizer {

bool is_whitespace(char32_t character);

/// On a terminal: 0, 1 or 2.
int columns_of(char32_t character);

/// Whether \w matches it.
bool is_word_character(char32_t character);

/// Whether normalisation by Unicode 9's tables leaves alone a character that later tables move or combine.
bool is_newer_than_normalization(char32_t character);

/// If PCRE2 would put a character of `text` in the wrong class: a copy in which each such character has given way to an
/// older one of the same general category and the same length in bytes.
std::optional<std::string> with_stand_ins(std::string_view text);

}  // namespace burnish::tokenizer
