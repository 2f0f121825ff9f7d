#pragma once

#include <array>
#include <string>
#include <string_view>

namespace burnish::cli {

/// Lays out two growing texts as columns. Each call returns the rows that can no longer change.
class SideBySide {
 public:
  /// `width` is that of a whole row.
  explicit SideBySide(int width);

  std::string heading(std::string_view left, std::string_view right) const;

  /// `text` is printable.
  std::string add(size_t side, std::string_view text, bool is_last);

  /// Ends both texts.
  std::string finish();

 private:
  struct Column {
    std::string waiting;
    bool has_ended = false;
  };

  std::string row(std::string_view left, std::string_view right) const;
  std::string take_rows();

  int width_;  ///< Of one column.
  std::array<Column, 2> columns_;
};

}  // namespace burnish::cli
