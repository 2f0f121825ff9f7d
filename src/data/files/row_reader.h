// Cuts text into rows. The text is valid UTF-8, as decode_text gives it, and outlives its reader. `name` starts each
// message.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/notify.h"
#include "io/json.h"

namespace burnish {

inline constexpr size_t kMaxRowBytes = size_t{32} << 20;
inline constexpr size_t kMaxColumns = 10'000;

struct RawRow {
  std::string_view text;
  int64_t line = 0;  ///< Where it starts.
  /// Its columns, or null if `text` is JSON that is still to be parsed, which threads can then share.
  Json columns;
};

/// Gives the next row, or nothing at the end.
using RowReader = std::function<std::optional<RawRow>()>;

/// The columns of a row, whose JSON is parsed if need be. Python's NaN and Infinity read as null.
Json columns_of_row(RawRow& row, const std::string& file);

/// Those `columns` of a JSON row that are decimal numbers, which columns_of_row gave as the texts that were typed.
Json::Object decimals_of_row(const RawRow& row, const Json& columns, const std::string& file);

/// JSON Lines, one JSON array, or indented objects one after another.
RowReader read_json_rows(std::string_view text, std::string name);

/// Each line that is not blank, as the column `text`.
RowReader read_text_rows(std::string_view text);

/// The whole text as one row, with the column `text`.
RowReader read_document(std::string_view text);

struct TableHeader {
  char separator = 0;
  int64_t columns = 0;
  int64_t wanted_columns = 0;
  bool is_first_line = false;
};

/// What read_csv_rows would take for the header.
TableHeader find_table_header(std::string_view text, const std::vector<std::string>& wanted);

/// A table with a header. A cell is the string that was typed, or null if it is empty. The separator and the header's
/// line are those that show the most of the `wanted` columns. These get the spelling that `wanted` has, whatever their
/// case, and other columns keep their own.
RowReader read_csv_rows(std::string_view text, std::string name, const std::vector<std::string>& wanted,
                        const Notify& notify);

}  // namespace burnish
