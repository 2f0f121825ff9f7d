#include "data/files/row_file.h"

#include <utility>

#include "core/error.h"
#include "data/files/compression.h"
#include "io/columnar.h"
#include "io/shared_library.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

// Text shrinks to about a quarter, and padded token ids to a hundredth. A small file must not fill the disk.
constexpr size_t kFreeExpansionBytes = size_t{256} << 20;
constexpr size_t kMostExpansion = 1000;

class Expansion final : public OutputFile {
 public:
  Expansion(const DataFile& file, const Bytes& source, OutputFile& out) : file_(file), out_(out), source_(source) {}

  void write(std::string_view bytes) override {
    written_ += bytes.size();
    if (written_ > kFreeExpansionBytes && written_ / kMostExpansion > file_.content.view().size()) {
      refuse("{}: expands to more than {} times its size; if that is meant, unpack it yourself", file_.name,
             kMostExpansion);
    }
    out_.write(bytes);
    source_.advance(bytes.size());
  }
  void sync() override {}

 private:
  const DataFile& file_;
  OutputFile& out_;
  ReadingPass source_;
  size_t written_ = 0;
};

Bytes expand(const DataFile& file, const Bytes& source, const WriteContent& content) {
  return Bytes::gather([&](OutputFile& out) {
    Expansion bounded(file, source, out);
    content(bounded);
  });
}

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
      {"PK\3\4", "is a ZIP archive or a spreadsheet; unpack it, or save it as CSV"},
      {"\xd0\xcf\x11\xe0", "is a spreadsheet or document; save it as CSV"},
      {"\xfd\x37zXZ", "is compressed with xz; unpack it, or use gzip or zstd"},
      {"BZh91AY", "is compressed with bzip2; unpack it, or use gzip or zstd"},
      {"%PDF-", "is a PDF file; extract its text"},
      {"version https://git-lfs", "is only a Git LFS pointer; run `git lfs pull`"},
      {"```", "starts with a Markdown fence; remove the ``` lines"},
      {"<!DOCTYPE html", "is a web page; download the raw file"},
      {"<!doctype html", "is a web page; download the raw file"}};
  for (const auto& [start, problem] : kProblems) {
    const bool could_be_meant = file.kind == FileKind::Text && (start.starts_with('<') || start.starts_with('`'));
    if (bytes.starts_with(start) && !could_be_meant) refuse("{}: {}", file.name, problem);
  }
  if (file.kind == FileKind::Columnar) {
    refuse("{}: is neither Parquet nor Arrow inside; check that it is whole, or set `ds_type`", file.name);
  }
}

}  // namespace

RowFile::RowFile(const DataFile& file, const std::vector<std::string>& wanted, const Notify& notify)
    : name_(file.name), text_(file.content) {
  if (is_compressed(text_.view()))
    text_ = expand(file, text_, [&](OutputFile& out) { decompress(text_.view(), name_, out); });
  if (is_columnar(text_.view())) {
    text_ = expand(file, text_, [&](OutputFile& out) { read_columnar(text_.view(), name_, &out); });
    reader_ = read_json_rows(text_.view(), name_);
    return;
  }
  refuse_other_formats(text_.view(), file);
  text_ = decode_text(text_, name_, notify);
  if (file.kind == FileKind::Csv) {
    reader_ = read_csv_rows(text_.view(), name_, wanted, notify);
  } else {
    reader_ = file.kind == FileKind::Text ? read_text_rows(text_.view()) : read_json_rows(text_.view(), name_);
  }
}

std::optional<RawRow> RowFile::next() {
  std::optional<RawRow> row = reader_();
  if (row && row->text.size() > kMaxRowBytes) {
    refuse("{}:{}: the row is larger than {} MiB; split it, or close its open quote or bracket", name_, row->line,
           kMaxRowBytes >> 20);
  }
  if (!pass_) pass_.emplace(text_);
  if (row) pass_->advance(row->text.size());
  return row;
}

int64_t count_rows(const DataFile& file, const std::vector<std::string>& wanted) {
  if (is_columnar(file.content.view())) return read_columnar(file.content.view(), file.name, nullptr);
  RowFile rows(file, wanted, [](const std::string&) {});
  int64_t count = 0;
  while (rows.next()) ++count;
  return count;
}

}  // namespace burnish
