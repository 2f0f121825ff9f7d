#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/notify.h"
#include "data/files/file_kind.h"
#include "data/files/row_reader.h"
#include "io/bytes.h"

namespace burnish {

/// A data file as it lies on the disk. It is open only while it is read, since a data set may have very many.
struct DataFile {
  std::string name;  ///< For messages.
  std::filesystem::path path;
  std::optional<Bytes> held;  ///< Instead of `path`: what came through a pipe or out of an archive.
  FileKind kind = FileKind::Json;
  bool is_kind_given = false;  ///< By the config, rather than by the extension.
  std::string encoding;
  std::string sheet;
  bool may_be_western = false;  ///< Then text that is not UTF-8 is read as Windows-1252.

  Bytes content() const { return held ? *held : Bytes::of_file(path); }
};

/// The rows of a data file of any kind, encoding and compression.
class RowFile {
 public:
  /// `wanted` is as for read_csv_rows.
  RowFile(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify);

  /// Nothing at the end. A row's text lives as long as this object. In a columnar file its line is its number,
  /// and in a workbook its row.
  std::optional<RawRow> next();

  /// The share of the file that the rows so far make up.
  double share_read() const { return static_cast<double>(bytes_read_) / static_cast<double>(text_.view().size() + 1); }

 private:
  void open_text(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify);

  std::string name_;
  Bytes text_;
  RowReader reader_;
  std::optional<ReadingPass> pass_;
  std::map<int64_t, int64_t> row_at_line_;
  size_t bytes_read_ = 0;
};

int64_t count_rows(const DataFile& file, const std::vector<std::string>& wanted);

}  // namespace burnish
