// Excel's .xlsx files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/bytes.h"

namespace burnish {

/// A sheet, written out for the reader of tables.
struct Sheet {
  std::string csv;
  std::map<int64_t, int64_t> row_at_line;  ///< A cell can hold line breaks, but messages should give the sheet's rows.
};

/// The sheet called `sheet` or, if that is empty, the one visible sheet that shows any of the `wanted` columns, or
/// else that holds a table. Refuses a workbook that has several. `name` starts each message.
Sheet read_sheet(const Bytes& workbook, const std::string& name, const std::string& sheet,
                 const std::vector<std::string>& wanted);

}  // namespace burnish
