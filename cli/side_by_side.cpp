#include "side_by_side.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "burnish/display.h"

namespace burnish::cli {
namespace {

constexpr std::string_view kDivider = " | ";
constexpr int kNarrowestColumn = 8;

struct Line {
  size_t size = 0;
  size_t next = 0;  ///< Where the line after it starts.
};

size_t end_of_character(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && (static_cast<unsigned char>(text[end]) & 0xc0) == 0x80) ++end;
  return end;
}

/// It breaks at a space if it can. Nothing if more text could still change it.
std::optional<Line> first_line(std::string_view text, int width, bool has_ended) {
  size_t space = 0;
  int used = 0;
  for (size_t at = 0; at < text.size(); at = end_of_character(text, at)) {
    if (text[at] == '\n') return Line{at, at + 1};
    if (text[at] == ' ') space = at;
    used += display_width(text.substr(at, end_of_character(text, at) - at));
    if (used > width) return space > 0 ? Line{space, space + 1} : Line{at, at};
  }
  return has_ended ? std::optional(Line{text.size(), text.size()}) : std::nullopt;
}

}  // namespace

SideBySide::SideBySide(int width)
    : width_(std::max(kNarrowestColumn, (width - static_cast<int>(kDivider.size())) / 2)) {}

std::string SideBySide::row(std::string_view left, std::string_view right) const {
  std::string line = fmt::format("{}{:{}}{}{}", left, "", std::max(0, width_ - display_width(left)), kDivider, right);
  line.erase(line.find_last_not_of(' ') + 1);
  return line + '\n';
}

std::string SideBySide::heading(std::string_view left, std::string_view right) const {
  const std::string rule(width_, '-');
  return row(left, right) + row(rule, rule);
}

std::string SideBySide::add(size_t side, std::string_view text, bool is_last) {
  Column& column = columns_.at(side);
  for (const char c : text) column.waiting += c == '\t' ? std::string_view("    ") : std::string_view(&c, 1);
  column.has_ended = is_last;
  return take_rows();
}

std::string SideBySide::finish() {
  for (Column& column : columns_) column.has_ended = true;
  return take_rows();
}

std::string SideBySide::take_rows() {
  auto& [left, right] = columns_;
  std::string rows;
  while (!left.waiting.empty() || !right.waiting.empty()) {
    const std::optional<Line> one = first_line(left.waiting, width_, left.has_ended);
    const std::optional<Line> other = first_line(right.waiting, width_, right.has_ended);
    if (!one || !other) break;
    rows += row(left.waiting.substr(0, one->size), right.waiting.substr(0, other->size));
    left.waiting.erase(0, one->next);
    right.waiting.erase(0, other->next);
  }
  return rows;
}

}  // namespace burnish::cli
