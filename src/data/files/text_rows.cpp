#include <utility>

#include "data/files/row_reader.h"
#include "data/files/text_cursor.h"

namespace burnish {

RowReader read_text_rows(std::string_view text) {
  return [cursor = TextCursor(text)]() mutable -> std::optional<RawRow> {
    while (!cursor.at_end()) {
      const int64_t line = cursor.line();
      const std::string_view row = cursor.take_line();
      if (is_blank(row)) continue;
      return RawRow{.text = row, .line = line, .columns = Json::Object{{"text", row.substr(0, kMaxRowBytes)}}};
    }
    return std::nullopt;
  };
}

RowReader read_document(std::string_view text) {
  return [rest = text]() mutable -> std::optional<RawRow> {
    const std::string_view whole = std::exchange(rest, {});
    if (whole.find_first_not_of(" \t\r\n") == std::string_view::npos) return std::nullopt;
    std::string lines;
    for (TextCursor cursor(whole.substr(0, kMaxRowBytes)); !cursor.at_end();)
      lines.append(cursor.take_line()).push_back('\n');
    lines.erase(lines.find_last_not_of('\n') + 1);
    return RawRow{.text = whole, .line = 1, .columns = Json::Object{{"text", std::move(lines)}}};
  };
}

}  // namespace burnish
