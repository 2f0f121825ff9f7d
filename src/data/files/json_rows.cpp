#include <utility>

#include "core/error.h"
#include "data/files/row_reader.h"
#include "data/files/text_cursor.h"

namespace burnish {
namespace {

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
  void skip_whitespace() { cursor_.skip_any_of(" \t\r\n"); }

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
      if (row->text.size() <= kMaxRowBytes) parse_json(row->text, name_, row->line);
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

RowReader read_json_rows(std::string_view text, std::string name) { return JsonRows(text, std::move(name)); }

}  // namespace burnish
