#include "data/files/csv_record.h"

#include <fmt/core.h>

#include "data/files/row_reader.h"

namespace burnish {
namespace {

constexpr std::string_view kQuoteAdvice = "put the whole cell in quotes, and double each quote inside it";

/// The cursor is past the opening quote. Returns whether the closing one came.
bool take_quoted(TextCursor& cursor, std::string& cell) {
  while (!cursor.at_end() && cell.size() <= kMaxRowBytes) {
    cell += cursor.take_until('"').substr(0, kMaxRowBytes + 1);
    if (cursor.skip("\"\"")) {
      cell += '"';
    } else if (cursor.skip("\"")) {
      return true;
    } else if (!cursor.at_end()) {
      if (cursor.advance() == '\r' && cursor.rest().starts_with('\n')) cursor.advance();
      cell += '\n';
    }
  }
  return false;
}

/// Stops at the separator or line end after the cell. Returns the fault, if there is one.
std::string take_cell(TextCursor& cursor, CsvDialect dialect, std::string& cell) {
  TextCursor after_spaces = cursor;
  after_spaces.skip_any_of(" ");
  if (!after_spaces.skip("\"")) {
    if (dialect.is_padded) cursor = after_spaces;
    const std::string_view text = cursor.take_until(dialect.separator).substr(0, kMaxRowBytes + 1);
    cell = dialect.is_padded ? text.substr(0, text.find_last_not_of(' ') + 1) : text;
    return "";
  }
  cursor = after_spaces;
  if (!take_quoted(cursor, cell)) {
    const std::string limit = cursor.at_end() ? "" : fmt::format(" within {} MiB", kMaxRowBytes >> 20);
    return fmt::format("a cell's opening quote is not closed{}; {}", limit, kQuoteAdvice);
  }
  if (is_blank(cursor.take_until(dialect.separator))) return "";
  return fmt::format("text follows a cell's closing quote on line {}; {}", cursor.line(), kQuoteAdvice);
}

}  // namespace

CsvRecord take_csv_record(TextCursor& cursor, CsvDialect dialect) {
  const TextCursor start = cursor;
  CsvRecord record;
  while (true) {
    record.fault = take_cell(cursor, dialect, record.cells.emplace_back());
    if (record.cells.size() > kMaxColumns) {
      record.fault = fmt::format("the row has more than {} cells; keep the columns that are trained", kMaxColumns);
    } else if (record.fault.empty() && cursor.since(start).size() > kMaxRowBytes) {
      record.fault = fmt::format("the row is larger than {} MiB; split it", kMaxRowBytes >> 20);
    }
    if (!record.fault.empty()) return record;
    if (cursor.at_line_end()) break;
    cursor.advance();
  }
  cursor.take_line();
  return record;
}

}  // namespace burnish
