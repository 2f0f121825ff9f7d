#include "data/files/file_kind.h"

#include <algorithm>
#include <utility>

#include "data/files/letter_case.h"

namespace burnish {
namespace {

constexpr std::string_view kCompressions[] = {".gz", ".zst", ".zstd", ".xz", ".bz2"};

constexpr std::pair<std::string_view, FileKind> kExtensions[] = {
    {".parquet", FileKind::Columnar}, {".arrow", FileKind::Columnar},   {".jsonl", FileKind::Json},
    {".json", FileKind::Json},        {".ndjson", FileKind::Json},      {".csv", FileKind::Csv},
    {".tsv", FileKind::Csv},          {".tab", FileKind::Csv},          {".xlsx", FileKind::Workbook},
    {".xlsm", FileKind::Workbook},    {".zip", FileKind::Archive},      {".txt", FileKind::Text},
    {".md", FileKind::Document},      {".markdown", FileKind::Document}};

std::string extension_of(const std::filesystem::path& file) { return lower_case(file.extension().native()); }

}  // namespace

std::string without_compression(const std::string& file) {
  const std::string extension = extension_of(file);
  return file.substr(0, file.size() - (std::ranges::count(kCompressions, extension) > 0 ? extension.size() : 0));
}

std::optional<FileKind> kind_by_name(const std::filesystem::path& file) {
  const std::string extension = extension_of(without_compression(file));
  for (const auto& [known, kind] : kExtensions) {
    if (extension == known) return kind;
  }
  return std::nullopt;
}

std::optional<FileKind> kind_by_type(std::string_view type) {
  if (type == "text") return FileKind::Text;
  return type.find_first_of("./") == std::string_view::npos ? kind_by_name("data." + std::string(type)) : std::nullopt;
}

}  // namespace burnish
