// The header and the separator are those that show the columns that the `type` reads; `sep=;` names the separator. If
// each separator has a space after it, spaces around cells are padding. Names match in any case, and with a space or a
// dash for `_`. A header may come again where files were joined, but not in another order. Empty cells past the last
// column are allowed. A column that is read must not be named twice.
#include <algorithm>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "data/files/csv_record.h"
#include "data/files/letter_case.h"
#include "data/files/row_reader.h"

namespace burnish {
namespace {

constexpr std::string_view kSeparators = ",\t;|";
constexpr int kLinesSearched = 30;  ///< For the header, blank ones aside.

bool is_empty(const std::vector<std::string>& cells) { return std::ranges::all_of(cells, is_blank); }

int64_t count_filled(const std::vector<std::string>& cells) {
  return std::ssize(cells) - std::ranges::count_if(cells, is_blank);
}

struct Header {
  int64_t line = 0;
  CsvDialect dialect;
  std::vector<std::string> cells;
  int64_t wanted_columns = 0;
  TextCursor rows{""};
  std::string fault;  ///< If the line cannot be read as a header.
};

/// A title has fewer cells than the header below it. Other lines belong to a table that started earlier.
bool is_title(std::string_view line, const Header& header) {
  TextCursor cursor(line);
  return count_filled(take_csv_record(cursor, header.dialect).cells) < count_filled(header.cells);
}

/// Where no name is known, as for `init`, only the width of a header and its first row tells it from a title.
bool starts_wider_table(const Header& header, const Header& above) {
  TextCursor rows = header.rows;
  return count_filled(header.cells) >= 2 * count_filled(above.cells) &&
         take_csv_record(rows, header.dialect).cells.size() == header.cells.size();
}

/// The line at `cursor` as a header, by the separator that gives the most wanted columns, and then the most columns.
Header read_header(const TextCursor& cursor, const std::set<std::string>& wanted) {
  Header best{.line = cursor.line()};
  std::string fault;
  bool is_too_wide = false;
  for (const char separator : kSeparators) {
    Header header{.line = cursor.line(), .dialect = {.separator = separator}, .rows = cursor};
    CsvRecord record = take_csv_record(header.rows, header.dialect);
    if (fault.empty() || record.cells.size() > kMaxColumns) fault = record.fault;
    is_too_wide = is_too_wide || record.cells.size() > kMaxColumns;
    if (!record.fault.empty()) continue;
    header.cells = std::move(record.cells);
    std::set<std::string> found;
    for (const std::string& cell : header.cells) found.insert(folded_name(cell));
    header.wanted_columns = std::ranges::count_if(found, [&](const std::string& key) { return wanted.contains(key); });
    if (std::pair(header.wanted_columns, header.cells.size()) > std::pair(best.wanted_columns, best.cells.size())) {
      best = std::move(header);
    }
  }
  if (best.cells.size() == 1) best.dialect = {};
  if (best.cells.empty() || (best.cells.size() == 1 && is_too_wide)) best.fault = fault;
  return best;
}

struct HeaderSearch {
  Header header;
  TextCursor start{""};
  int64_t first_line = 0;  ///< The first that is not blank, or 0.
};

HeaderSearch search_header(std::string_view text, const std::vector<std::string>& names) {
  std::set<std::string> wanted;
  for (const std::string& column : names) {
    if (!column.empty()) wanted.insert(folded_name(column));
  }
  HeaderSearch best;
  std::vector<std::string_view> above;
  for (TextCursor cursor(text); std::ssize(above) < kLinesSearched && !cursor.at_end();) {
    const TextCursor here = cursor;
    const std::string_view line = cursor.take_line();
    if (line.find_first_not_of(",\t;| \"") == std::string_view::npos) continue;
    if (lower_case(line.substr(0, 4)) == "sep=" && line.size() == 5) continue;  // A hint for Excel.
    Header header = read_header(here, wanted);
    const bool is_much_wider = best.header.wanted_columns == 0 && starts_wider_table(header, best.header);
    const bool is_better = (header.wanted_columns > best.header.wanted_columns || is_much_wider) &&
                           std::ranges::all_of(above, [&](std::string_view title) { return is_title(title, header); });
    if (above.empty()) best.first_line = here.line();
    if (above.empty() || is_better) std::tie(best.header, best.start) = std::pair(std::move(header), here);
    above.push_back(line);
    // A line with one cell may be a title that happens to be a wanted name.
    if (best.header.wanted_columns > 0 && count_filled(best.header.cells) > 1) break;
  }
  return best;
}

class CsvRows {
 public:
  CsvRows(std::string_view text, std::string name, const std::vector<std::string>& wanted, const Notify& notify)
      : name_(std::move(name)), wanted_(wanted), notify_(notify) {
    take_header(search_header(text, wanted));
    for (const std::string& cell : header_.cells) {
      columns_.push_back(column_name(cell));
      if (!trimmed_name(cell).empty()) folded_names_.insert(folded_name(cell));
    }
    for (const std::string& column : wanted) {
      if (column.empty() || std::ranges::count(columns_, column) < 2) continue;
      refuse("{}:{}: the header names the column `{}` twice; rename one", name_, header_.line, column);
    }
  }

  std::optional<RawRow> operator()() {
    while (!header_.rows.at_end()) {
      const TextCursor start = header_.rows;
      CsvRecord record = take_csv_record(header_.rows, header_.dialect);
      if (!record.fault.empty()) refuse("{}:{}: {}", name_, start.line(), record.fault);
      if (is_empty(record.cells) || repeats_header(record.cells, start.line())) continue;
      check_width(record.cells, start.line());
      note_swallowed_rows(record.cells, start.line());
      Json::Object row;
      for (size_t i = 0; i < columns_.size(); ++i) {
        if (columns_[i].empty()) continue;
        note_spaces(record.cells[i], columns_[i], start.line());
        row.emplace_back(columns_[i], record.cells[i].empty() ? Json() : Json(std::move(record.cells[i])));
      }
      return RawRow{.text = header_.rows.since(start), .line = start.line(), .columns = std::move(row)};
    }
    return std::nullopt;
  }

 private:
  void take_header(const HeaderSearch& found) {
    if (found.first_line == 0) return;
    header_ = found.header;
    const TextCursor& start = found.start;
    if (!header_.fault.empty()) refuse("{}:{}: {}", name_, start.line(), header_.fault);
    if (header_.line > found.first_line) {
      notify_(fmt::format("{}:{}: this line is the header, so the text above it is skipped", name_, header_.line));
    }
    const std::string_view line = header_.rows.since(start);
    const char separator = header_.dialect.separator;
    header_.dialect.is_padded = header_.cells.size() > 1 &&
                                line.find(std::string{separator, ' '}) != std::string::npos &&
                                every_separator_is_padded(header_.rows);
    while (!header_.cells.empty() && is_blank(header_.cells.back())) header_.cells.pop_back();
  }

  /// A space can start a cell on purpose, so the header alone does not show that it is padding.
  bool every_separator_is_padded(TextCursor rows) const {
    const auto is_padded = [](const std::string& cell) { return cell.empty() || cell.starts_with(' '); };
    for (int searched = 0; searched < kLinesSearched && !rows.at_end(); ++searched) {
      const TextCursor start = rows;
      const CsvRecord record = take_csv_record(rows, header_.dialect);
      const bool has_quotes = rows.since(start).find('"') != std::string_view::npos;
      if (!has_quotes && !std::all_of(record.cells.begin() + 1, record.cells.end(), is_padded)) return false;
    }
    return true;
  }

  std::string column_name(std::string_view cell) const {
    const std::string_view typed = trimmed_name(cell);
    if (std::ranges::count(wanted_, typed) > 0) return std::string(typed);
    const std::string key = folded_name(typed);
    for (const std::string& column : wanted_) {
      if (folded_name(column) != key) continue;
      const bool is_taken = std::ranges::count(header_.cells, column, trimmed_name) > 0;
      return is_taken ? std::string(typed) : column;
    }
    return std::string(typed);
  }

  /// As where files were joined.
  bool repeats_header(const std::vector<std::string>& cells, int64_t line) {
    std::set<std::string> names;
    for (const std::string& cell : cells) {
      if (trimmed_name(cell).empty()) continue;
      if (!folded_names_.contains(*names.insert(folded_name(cell)).first)) return false;
    }
    if (names.empty() || names != folded_names_) return false;
    if (cells.size() < columns_.size() ||
        !std::ranges::equal(header_.cells, std::span(cells).first(columns_.size()), {}, folded_name, folded_name)) {
      if (names.size() == 1) return false;
      refuse(
          "{}:{}: the header of line {} comes again with its columns in another order; keep each table in its own file",
          name_, line, header_.line);
    }
    if (names.size() == 1 && !std::exchange(noted_repeat_, true))
      notify_(fmt::format("{}:{}: this row equals the header, so it and any like it are skipped", name_, line));
    return true;
  }

  /// Many programs write tab-separated text without quoting, so a quote there may be just a character.
  void note_swallowed_rows(const std::vector<std::string>& cells, int64_t line) {
    const auto holds_rows = [](const std::string& cell) {
      return cell.find('\t') != std::string::npos && cell.find('\n') != std::string::npos;
    };
    if (noted_quote_ || header_.dialect.separator != '\t' || std::ranges::none_of(cells, holds_rows)) return;
    noted_quote_ = true;
    notify_(
        fmt::format("{}:{}: a quoted cell holds tabs and line breaks, so a stray quote may have joined rows; if so, "
                    "put that cell in "
                    "quotes and double the quotes inside it",
                    name_, line));
  }

  /// They may be stray, but a completion can start with one on purpose.
  void note_spaces(std::string_view cell, const std::string& column, int64_t line) {
    const bool has_spaces = cell.starts_with(' ') || cell.ends_with(' ');
    if (noted_spaces_ || !has_spaces || std::ranges::count(wanted_, column) == 0) return;
    noted_spaces_ = true;
    notify_(fmt::format("{}:{}: `{}` starts or ends with a space; such spaces are kept, here and in later rows", name_,
                        line, column));
  }

  void check_width(const std::vector<std::string>& cells, int64_t line) const {
    const bool is_short = cells.size() < columns_.size();
    if (!is_short && std::ranges::all_of(std::span(cells).subspan(columns_.size()), is_blank)) return;
    refuse("{}:{}: the row has {} cell{}, but the header on line {} has {}; {}", name_, line, cells.size(),
           cells.size() == 1 ? "" : "s", header_.line, columns_.size(),
           is_short ? "add the missing cells, put quotes around a cell with a line break, or remove the line"
                    : "put quotes around each cell that holds the separator, or name every column");
  }

  std::string name_;
  std::vector<std::string> wanted_;
  Notify notify_;
  bool noted_spaces_ = false;
  bool noted_repeat_ = false;
  bool noted_quote_ = false;
  std::set<std::string> folded_names_;
  Header header_;
  std::vector<std::string> columns_;  ///< One for each of the header's cells.
};

}  // namespace

TableHeader find_table_header(std::string_view text, const std::vector<std::string>& wanted) {
  const auto [header, start, first_line] = search_header(text, wanted);
  return {.separator = header.dialect.separator,
          .columns = count_filled(header.cells),
          .wanted_columns = header.wanted_columns,
          .is_first_line = header.line == first_line};
}

RowReader read_csv_rows(std::string_view text, std::string name, const std::vector<std::string>& wanted,
                        const Notify& notify) {
  return CsvRows(text, std::move(name), wanted, notify);
}

}  // namespace burnish
