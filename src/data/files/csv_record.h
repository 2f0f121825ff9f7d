// One record of a CSV file, as RFC 4180 and spreadsheets write it.
#pragma once

#include <string>
#include <vector>

#include "data/files/text_cursor.h"

namespace burnish {

struct CsvDialect {
  static constexpr char kNoSeparator = '\n';  ///< In a table of one column, a comma is just a comma.

  char separator = kNoSeparator;
  bool is_padded = false;  ///< Spaces around a separator belong to it.
};

struct CsvRecord {
  std::vector<std::string> cells;  ///< Line breaks in them are LF.
  std::string fault;               ///< "<what is wrong>; <what to do>", if the record is malformed.
};

/// Reads a record and passes its line end. After a fault the cursor is somewhere inside the record.
CsvRecord take_csv_record(TextCursor& cursor, CsvDialect dialect);

}  // namespace burnish
