#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/notify.h"
#include "data/files/file_kind.h"
#include "data/files/row_reader.h"
#include "io/bytes.h"

namespace burnish {

/// A data file as it lies on the disk.
struct DataFile {
  std::string name;  ///< For messages.
  FileKind kind = FileKind::Json;
  Bytes content;
};

/// The rows of a data file of any kind, encoding and compression.
class RowFile {
 public:
  /// `wanted` is as for read_csv_rows.
  RowFile(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify);

  /// Nothing at the end. A row's text lives as long as this object. In a columnar file its line is its number.
  std::optional<RawRow> next();

 private:
  std::string name_;
  Bytes text_;
  RowReader reader_;
  std::optional<ReadingPass> pass_;
};

int64_t count_rows(const DataFile& file, const std::vector<std::string>& wanted);

}  // namespace burnish
