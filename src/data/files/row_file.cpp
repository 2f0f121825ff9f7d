#include "data/files/row_file.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/columnar/columnar.h"
#include "data/files/compression.h"
#include "data/files/workbook.h"
#include "data/files/zip_archive.h"
#include "io/text_decoding.h"
#include "platform/shared_library.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

/// By content, since names lie. An Arrow stream starts with a length of -1.
bool is_columnar(std::string_view bytes) {
  return bytes.starts_with("PAR1\x15") || (bytes.starts_with("PAR1") && bytes.ends_with("PAR1")) ||
         bytes.starts_with("ARROW1\0\0"sv) || bytes.starts_with("\xff\xff\xff\xff");
}

int64_t read_columnar(std::string_view bytes, std::string_view name, OutputFile* lines) {
  const std::filesystem::path module = module_path("columnar");
  if (!path_exists(module)) {
    refuse(
        "{}: this build of Burnish lacks Apache Arrow, which reads Parquet and Arrow files; run scripts/arrow and "
        "build again, or convert the file to JSON Lines",
        name);
  }
  return SharedLibrary(module).function<decltype(burnish_read_columnar)>("burnish_read_columnar")(bytes, name, lines);
}

void refuse_other_formats(std::string_view bytes, const DataFile& file) {
  constexpr std::pair<std::string_view, std::string_view> kProblems[] = {
      {"\xd0\xcf\x11\xe0",
       "is an old or encrypted spreadsheet or document; save it as .xlsx without a password, or as CSV"},
      {"7z\xbc\xaf", "is a 7-Zip archive; unpack it"},
      {"Rar!\x1a", "is a RAR archive; unpack it"},
      {"%PDF-", "is a PDF file; extract its text"},
      {"version https://git-lfs", "is only a Git LFS pointer; run `git lfs pull`"},
      {"<!DOCTYPE html", "is a web page; download the raw file"},
      {"<!doctype html", "is a web page; download the raw file"}};
  for (const auto& [start, problem] : kProblems) {
    const bool could_be_meant = file.kind >= FileKind::Text && start.starts_with('<');
    if (bytes.starts_with(start) && !could_be_meant) refuse("{}: {}", file.name, problem);
  }
  constexpr size_t kTarMagicOffset = 257;
  if (bytes.size() > kTarMagicOffset && bytes.substr(kTarMagicOffset).starts_with("ustar") &&
      bytes[kTarMagicOffset - 1] == '\0')
    refuse("{}: is a tar archive; unpack it, and give its folder", file.name);
  if (file.kind == FileKind::Columnar)
    refuse("{}: is neither Parquet nor Arrow inside; check that it is whole, or set `ds_type`", file.name);
  if (file.kind == FileKind::Workbook)
    refuse("{}: is no workbook inside; check that it is whole, or set `ds_type`", file.name);
}

Bytes decode(const Bytes& bytes, const DataFile& file) {
  try {
    return decode_text(bytes, file.name, file.encoding);
  } catch (const InputError&) {
    if (!file.may_be_western || !file.encoding.empty()) throw;
    return decode_text(bytes, file.name, "Windows-1252");
  }
}

/// Excel gives its "Text (tab delimited)" and its "Unicode Text", which is UTF-16, the extension .txt.
bool is_table_in_disguise(std::string_view text, const std::vector<std::string>& wanted, bool was_utf16) {
  const TableHeader header = find_table_header(text, wanted);
  if (std::ranges::count(wanted, "text") == 0) return header.wanted_columns > 0;
  const bool has_wanted = header.wanted_columns > 0;
  const bool starts_as_table = header.is_first_line || text.find('\t') < text.find('\n');  // Excel pads a title.
  return header.separator == '\t' && header.columns > 1 &&
         (was_utf16 ? has_wanted || starts_as_table : has_wanted && header.is_first_line);
}

}  // namespace

RowFile::RowFile(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify)
    : name_(file.name), text_(file.content()) {
  const size_t stored_size = text_.view().size();
  if (is_compressed(text_.view()))
    text_ = expand(name_, stored_size, text_, [&](OutputFile& out) { decompress(text_.view(), name_, out); });
  if (is_columnar(text_.view())) {
    text_ = expand(name_, stored_size, text_, [&](OutputFile& out) { read_columnar(text_.view(), name_, &out); });
    reader_ = read_json_rows(text_.view(), name_);
  } else if (is_zip(text_.view())) {
    Sheet sheet = read_sheet(text_, name_, file.sheet, wanted);
    text_ = Bytes(std::move(sheet.csv));
    row_at_line_ = std::move(sheet.row_at_line);
    reader_ = read_csv_rows(text_.view(), name_, wanted, notify);
  } else {
    open_text(file, wanted, notify);
  }
}

void RowFile::open_text(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify) {
  refuse_other_formats(text_.view(), file);
  const bool was_utf16 = text_.view().starts_with("\xff\xfe");
  text_ = decode(text_, file);
  if (file.kind < FileKind::Text) text_ = without_fence(text_, name_);
  const std::string_view text = text_.view();
  if (file.kind == FileKind::Csv ||
      (file.kind == FileKind::Text && !file.is_kind_given && is_table_in_disguise(text, wanted, was_utf16))) {
    reader_ = read_csv_rows(text, name_, wanted, notify);
  } else if (file.kind == FileKind::Document) {
    reader_ = read_document(text);
  } else {
    reader_ = file.kind == FileKind::Text ? read_text_rows(text) : read_json_rows(text, name_);
  }
}

std::optional<RawRow> RowFile::next() {
  std::optional<RawRow> row = reader_();
  if (row && row->text.size() > kMaxRowBytes) {
    if (row->text.find(kNotUtf8Mark) != std::string_view::npos) {
      refuse("{}:{}: the row's images are larger than {} MiB; save them as files, and give their paths", name_,
             row->line, (kMaxRowBytes >> 20) * 3 / 4);
    }
    refuse("{}:{}: the row is larger than {} MiB; split it, or close its open quote or bracket", name_, row->line,
           kMaxRowBytes >> 20);
  }
  if (!pass_) pass_.emplace(text_);
  if (!row) return row;
  pass_->advance(row->text.size());
  bytes_read_ += row->text.size();
  if (row_at_line_.contains(row->line)) row->line = row_at_line_[row->line];
  return row;
}

int64_t count_rows(const DataFile& file, const std::vector<std::string>& wanted) {
  if (const Bytes content = file.content(); is_columnar(content.view()))
    return read_columnar(content.view(), file.name, nullptr);
  RowFile rows(file, wanted, [](const std::string&) {});
  int64_t count = 0;
  while (rows.next()) ++count;
  return count;
}

}  // namespace burnish
