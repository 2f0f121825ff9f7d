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

}  // namespace burnish
