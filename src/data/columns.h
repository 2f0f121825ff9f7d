#pragma once

#include <algorithm>
#include <string_view>

namespace burnish {

/// Whether a column of this name says something about a sample, and so is no part of it.
inline bool is_metadata(std::string_view column) {
  constexpr std::string_view kNames[] = {"id",   "idx",      "index",  "title", "url",      "source",   "meta",
                                         "lang", "metadata", "author", "date",  "language", "timestamp"};
  return std::ranges::count(kNames, column) > 0;
}

}  // namespace burnish
