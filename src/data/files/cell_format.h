#pragma once

#include <string>
#include <string_view>

namespace burnish {

/// What a workbook's number format makes of a number, as far as that changes its meaning.
class CellFormat {
 public:
  CellFormat() = default;
  /// `code` is such as "yyyy-mm-dd", or empty for the built-in format with this id.
  CellFormat(int id, std::string_view code);

  /// A date or a time as in ISO 8601, a percentage with its sign, and a code with its leading zeros. Any other number
  /// has the 15 digits that a spreadsheet works with.
  std::string text_of(double value, bool counts_from_1904) const;

 private:
  bool is_date_ = false;
  bool is_duration_ = false;
  bool is_percentage_ = false;
  size_t least_digits_ = 0;
};

}  // namespace burnish
