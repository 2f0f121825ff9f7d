#pragma once

#include <algorithm>
#include <string_view>

namespace burnish {

inline constexpr std::string_view kWhiteSpace = " \t\n\r\v\f";

/// Without ASCII white space at either end.
inline std::string_view trimmed(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
  return text.substr(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

/// What follows a reply's last thought, up to any thought that was cut short.
inline std::string_view without_thoughts(std::string_view reply) {
  constexpr std::string_view kEnd = "</think>";
  if (const size_t at = reply.rfind(kEnd); at != std::string_view::npos) reply.remove_prefix(at + kEnd.size());
  return reply.substr(0, reply.find("<think>"));
}

}  // namespace burnish
