#include "data/format_string.h"

#include <algorithm>

#include "core/error.h"
#include "data/message_text.h"
#include "text/trimming.h"

namespace burnish {

FormatString::FormatString(std::string_view text, std::span<const std::string_view> names, std::string_view where)
    : names_(names.begin(), names.end()) {
  parse(text, where, false);
}

FormatString::FormatString(std::string_view text, std::string_view where) { parse(text, where, true); }

void FormatString::parse(std::string_view text, std::string_view where, bool takes_any_name) {
  pieces_.emplace_back();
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
    const std::string_view field = text.substr(1, close - 1);
    if (takes_any_name && field.find('{') != std::string_view::npos)
      refuse("{} has a single `{{`; double it to mean the brace itself", where);
    const auto name = takes_any_name ? names_.emplace(names_.end(), field) : std::ranges::find(names_, field);
    if (name == names_.end()) {
      std::string known;
      for (const std::string_view each : names_) known += fmt::format("{}{{{}}}", known.empty() ? "" : " and ", each);
      refuse("{} uses {}; it may use only {}", where, text.substr(0, close + 1), known);
    }
    pieces_.back().field = name - names_.begin();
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

std::string FormatString::fill_tidily(std::span<const std::string> values) const {
  const auto is_gap = [&](const Piece& piece) { return piece.field >= 0 && values[piece.field].empty(); };
  std::string text;
  bool follows_gap = false;
  for (const Piece& piece : pieces_) {
    if (!text.empty() || !follows_gap || !trimmed(piece.literal).empty()) text += piece.literal;
    if (piece.field >= 0) text += values[piece.field];
    follows_gap = is_gap(piece);
  }
  if (!pieces_.back().literal.empty()) return text;
  for (auto piece = pieces_.rbegin() + 1; piece != pieces_.rend() && !text.empty(); ++piece) {
    if (!is_gap(*piece) || !trimmed(piece->literal).empty()) break;
    text.erase(text.size() - piece->literal.size());
  }
  return text;
}

}  // namespace burnish
