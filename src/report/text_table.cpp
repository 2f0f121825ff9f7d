#include "report/text_table.h"

#include <algorithm>

#include <fmt/format.h>

namespace burnish::report {

std::string text_table(const Grid& grid) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : grid) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      const auto characters = std::ranges::count_if(row[i], [](char byte) { return (byte & 0xc0) != 0x80; });
      widths[i] = std::max(widths[i], static_cast<size_t>(characters));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : grid) {
    text += fmt::format("{:<{}}", row.at(0), widths[0]);
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

}  // namespace burnish::report
