#include <algorithm>
#include <cctype>
#include <utility>

#include "core/error.h"
#include "data/files/row_reader.h"
#include "data/files/text_cursor.h"

namespace burnish {
namespace {

/// JSON has no NaN or Infinity, but Python writes them, and pandas uses NaN for an empty cell. And a number that stands
/// for a column's text must keep its digits, such as the last of 1.50, so one that no integer holds gets quotes.
/// A comma with no value after it goes. Nothing if there is nothing to change.
std::optional<std::string> as_strict_json(std::string_view row, bool quotes_decimals = true) {
  constexpr size_t kLongestInteger = 18;
  std::string changed;
  size_t done = 0;
  int64_t depth = 0;
  for (size_t at = 0, end = 0; at < row.size(); at = end) {
    end = at + 1;
    if (row[at] == '"') {
      while (end < row.size() && row[end] != '"') end += row[end] == '\\' ? 2 : 1;
      ++end;
    } else if (row[at] == '{' || row[at] == '[' || row[at] == '}' || row[at] == ']') {
      depth += row[at] == '{' || row[at] == '[' ? 1 : -1;
    } else if (row[at] == ',') {
      const size_t next = row.find_first_not_of(" \t\r\n", end);
      if (next == std::string_view::npos ? depth != 0 : row[next] != '}' && row[next] != ']') continue;
      changed.append(row.substr(done, at - done)).push_back(' ');
      done = end;
    } else if (row[at] == 'N' || row[at] == 'I' || row[at] == '-' ||
               (depth == 1 && std::isdigit(static_cast<unsigned char>(row[at])) != 0)) {
      end = std::min(row.find_first_of(",]} \t\r\n\"", at), row.size());
      const std::string_view word = row.substr(at, end - at);
      const bool is_null = word == "NaN" || word == "Infinity" || word == "-Infinity";
      const bool needs_quotes =
          depth == 1 && word.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
          (word.find_first_of(".eE") != std::string_view::npos ? quotes_decimals : word.size() > kLongestInteger);
      if (!is_null && !needs_quotes) continue;
      changed.append(row.substr(done, at - done)).append(is_null ? "null" : fmt::format("\"{}\"", word));
      done = end;
    }
  }
  if (done == 0) return std::nullopt;
  return changed.append(row.substr(done));
}

Json parse_row(std::string_view text, const std::string& file, int64_t line) {
  const std::optional<std::string> strict = as_strict_json(text);
  return parse_json(strict ? *strict : text, file, line);
}

/// Finds where rows end, and leaves judging them to the parser.
class JsonRows {
 public:
  JsonRows(std::string_view text, std::string name) : name_(std::move(name)), cursor_(text), first_row_(text) {
    skip_whitespace();
    is_array_ = skip("[");
    expects_row_ = !cursor_.rest().starts_with(']');
    first_row_ = cursor_;
    // A broken line must not swallow the lines after it, so brackets are counted only if the file is plainly indented.
    is_indented_ = skip("{") && cursor_.line() > first_row_.line();
    cursor_ = first_row_;
  }

  std::optional<RawRow> operator()() {
    if (is_array_) return next_in_array();
    if (cursor_.at_end()) return std::nullopt;
    if (is_indented_) return take_value();
    const int64_t line = cursor_.line();
    const std::string_view text = cursor_.take_line();
    skip_whitespace();
    return RawRow{.text = text, .line = line};
  }

 private:
  /// Between rows, a `//` comment counts as that too.
  void skip_whitespace() {
    for (cursor_.skip_any_of(" \t\r\n"); cursor_.skip("//"); cursor_.skip_any_of(" \t\r\n")) cursor_.take_line();
  }

  bool skip(std::string_view mark) {
    if (!cursor_.skip(mark)) return false;
    skip_whitespace();
    return true;
  }

  /// Up to the bracket that closes the value, or the comma or bracket after a plain one.
  RawRow take_value() {
    const TextCursor start = cursor_;
    int64_t depth = 0;
    bool in_string = false;
    while (!cursor_.at_end()) {
      const bool ends_plain = cursor_.rest()[0] == ',' || cursor_.rest()[0] == ']';
      if (!in_string && depth == 0 && ends_plain && !cursor_.since(start).empty()) break;
      const char byte = cursor_.advance();
      if (byte == '"') in_string = !in_string;
      if (in_string) {
        if (byte == '\\' && !cursor_.at_end()) cursor_.advance();
      } else if (byte == '{' || byte == '[') {
        ++depth;
      } else if ((byte == '}' || byte == ']') && --depth <= 0) {
        break;
      }
    }
    RawRow row{.text = cursor_.since(start), .line = start.line()};
    skip_whitespace();
    return row;
  }

  std::optional<RawRow> take_item() {
    if (!expects_row_ || cursor_.at_end()) return std::nullopt;
    RawRow row = take_value();
    expects_row_ = skip(",") && !cursor_.rest().starts_with(']');
    return row;
  }

  std::optional<RawRow> next_in_array() {
    if (std::optional<RawRow> row = take_item()) return row;
    const bool is_closed = skip("]");
    const TextCursor end = cursor_;
    is_array_ = false;
    if (is_closed && end.at_end()) return std::nullopt;
    // A fault inside a row throws the count of brackets off, and the parser can say where that fault is.
    cursor_ = first_row_;
    expects_row_ = !cursor_.rest().starts_with(']');
    while (const std::optional<RawRow> row = take_item()) {
      if (row->text.size() <= kMaxRowBytes) parse_row(row->text, name_, row->line);
    }
    if (is_closed) {
      refuse("{}:{}: text follows the JSON array; write one array of objects, or one object on each line", name_,
             end.line());
    }
    refuse("{}:{}: the JSON array {}", name_, end.line(),
           end.at_end() ? "is not closed; check that the file is whole" : "lacks a comma before this row; add it");
  }

  std::string name_;
  TextCursor cursor_;
  TextCursor first_row_;
  bool is_array_ = false;
  bool is_indented_ = false;
  bool expects_row_ = false;
};

}  // namespace

Json columns_of_row(RawRow& row, const std::string& file) {
  Json columns = row.columns.is_null() ? parse_row(row.text, file, row.line) : std::move(row.columns);
  if (columns.get_if<Json::Object>() != nullptr) return columns;
  refuse("{}:{}: a row must be a JSON object, but is {}; write it as {{\"column\": value}}", file, row.line,
         columns.kind());
}

Json::Object decimals_of_row(const RawRow& row, const Json& columns, const std::string& file) {
  if (!as_strict_json(row.text)) return {};
  Json plain = parse_json(as_strict_json(row.text, false).value_or(std::string(row.text)), file, row.line);
  Json::Object numbers = std::move(*plain.get_if<Json::Object>());
  std::erase_if(numbers, [&](const auto& column) { return *columns.find(column.first) == column.second; });
  return numbers;
}

RowReader read_json_rows(std::string_view text, std::string name) { return JsonRows(text, std::move(name)); }

}  // namespace burnish
