#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace burnish {

/// Changes only ASCII letters.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

/// A column's name without the white space around it, no-break spaces included.
inline std::string_view trimmed_name(std::string_view name) {
  for (size_t before = 0; before != name.size();) {
    before = name.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00a0"}) {
      if (name.starts_with(space)) name.remove_prefix(space.size());
      if (name.ends_with(space)) name.remove_suffix(space.size());
    }
  }
  return name;
}

/// What "Input Text", "input-text" and "input_text" have in common.
inline std::string folded_name(std::string_view name) {
  std::string key = lower_case(trimmed_name(name));
  std::ranges::replace_if(key, [](char letter) { return letter == ' ' || letter == '-' || letter == '\n'; }, '_');
  return key;
}

}  // namespace burnish
