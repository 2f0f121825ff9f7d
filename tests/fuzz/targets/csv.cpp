#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "data/files/row_reader.h"
#include "fuzz/targets.h"
#include "io/text_decoding.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

void ignore_notice(const std::string& /*notice*/) {}

std::vector<RawRow> read_rows(std::string_view text) {
  const RowReader next = read_csv_rows(text, "input", {"input", "output", "system_prompt"}, ignore_notice);
  std::vector<RawRow> rows;
  while (std::optional<RawRow> row = next()) rows.push_back(std::move(*row));
  return rows;
}

std::vector<std::string> cells_of(const RawRow& row) {
  std::vector<std::string> cells;
  for (const auto& [name, cell] : *row.columns.get_if<Json::Object>()) {
    cells.push_back(cell.is_null() ? "" : *cell.get_if<std::string>());
  }
  return cells;
}

void check_rows(std::string_view text, const std::vector<RawRow>& rows) {
  size_t done = 0;
  int64_t line = 1;
  for (const RawRow& row : rows) {
    const auto begin = static_cast<size_t>(row.text.data() - text.data());
    require(done < begin && begin + row.text.size() <= text.size(), "rows follow one another in the text");
    for (; done < begin; ++done) line += text[done] == '\n' || (text[done] == '\r' && text[done + 1] != '\n') ? 1 : 0;
    require(row.line == line, "a row knows its line");
    const std::vector<std::string> cells = cells_of(row);
    require(cells.size() == cells_of(rows[0]).size(), "all rows have the same columns");
    for (const std::string& cell : cells) {
      require(tokenizer::is_valid_utf8(cell) && cell.find('\r') == std::string::npos,
              "a cell is UTF-8 with plain line ends");
    }
  }
}

/// Writes the rows as a spreadsheet does, with a row number first so that none is blank or like the header.
void check_copy(const std::vector<RawRow>& rows, char separator) {
  std::string text = "output";
  for (size_t column = 0; column < cells_of(rows[0]).size(); ++column) text += fmt::format("{}c{}", separator, column);
  std::vector<std::vector<std::string>> written;
  for (const RawRow& row : rows) {
    std::vector<std::string>& cells = written.emplace_back(cells_of(row));
    text += fmt::format("\r\n{}", row.line);
    for (const std::string& cell : cells) {
      const bool has_quotes = cell.find_first_of({separator, '"', '\n'}) != std::string::npos;
      text += has_quotes ? std::string{separator, '"'} : std::string{separator};
      for (const char byte : cell) text.append(byte == '"' ? 2 : 1, byte);
      if (has_quotes) text += '"';
    }
    cells.insert(cells.begin(), std::to_string(row.line));
  }
  require(std::ranges::equal(read_rows(text), written, {}, cells_of), "rows read back as they were written");
}

}  // namespace

bool fuzz_csv(std::string_view input) {
  Bytes text{std::string(input)};
  std::vector<RawRow> rows;
  const bool is_read = is_accepted("input:", [&] {
    text = decode_text(text, "input", tokenizer::is_valid_utf8(input) ? "" : "windows-1252");
    require(tokenizer::is_valid_utf8(text.view()), "any encoding becomes UTF-8");
    rows = read_rows(text.view());
  });
  if (!is_read || rows.empty()) return false;
  check_rows(text.view(), rows);
  if (!cells_of(rows[0]).empty()) check_copy(rows, ",\t;|"[input.size() % 4]);
  return true;
}

}  // namespace burnish
