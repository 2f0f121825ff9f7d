#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset.h"

namespace burnish {

/// A data file cut into rows that are not yet parsed, so that threads can share the parsing. It holds JSON Lines, one
/// JSON array, or indented objects one after another: in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark.
class RowFile {
 public:
  explicit RowFile(const std::filesystem::path& path);

  int64_t size() const { return static_cast<int64_t>(rows_.size()); }
  std::string_view text(int64_t row) const { return std::string_view(text_).substr(rows_[row].begin, rows_[row].size); }
  /// The line on which the row starts.
  RowOrigin origin(int64_t row) const { return {.file = name_, .line = rows_[row].line}; }

 private:
  struct Row {
    size_t begin;
    size_t size;
    int64_t line;
  };
  class Cursor;

  void cut_array(Cursor& cursor);

  std::string name_;
  std::string text_;
  std::vector<Row> rows_;
};

}  // namespace burnish
