#include "data/format_string.h"

#include <algorithm>

#include "core/error.h"

namespace burnish {

FormatString::FormatString(std::string_view text, std::span<const std::string_view> names, std::string_view where)
    : pieces_(1) {
  while (!text.empty()) {
    const bool is_brace = text[0] == '{' || text[0] == '}';
    if (!is_brace || text.starts_with("{{") || text.starts_with("}}")) {
      pieces_.back().literal += text[0];
      text.remove_prefix(is_brace ? 2 : 1);
      continue;
    }
    const size_t close = text.find('}');
    if (close == 0 || close == std::string_view::npos)
      refuse("{} has a single `{}`; double it to mean the brace itself", where, text[0]);
    const auto name = std::ranges::find(names, text.substr(1, close - 1));
    if (name == names.end()) {
      std::string known;
      for (const std::string_view each : names) known += fmt::format("{}{{{}}}", known.empty() ? "" : " and ", each);
      refuse("{} uses {}; it may use only {}", where, text.substr(0, close + 1), known);
    }
    pieces_.back().field = name - names.begin();
    pieces_.emplace_back();
    text.remove_prefix(close + 1);
  }
}

bool FormatString::uses(ptrdiff_t field) const { return std::ranges::count(pieces_, field, &Piece::field) > 0; }

std::string FormatString::fill(std::initializer_list<std::string_view> values) const {
  std::string text;
  for (const Piece& piece : pieces_) {
    text += piece.literal;
    if (piece.field >= 0) text += values.begin()[piece.field];
  }
  return text;
}

}  // namespace burnish
