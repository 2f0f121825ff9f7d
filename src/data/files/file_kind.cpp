#include "data/files/file_kind.h"

#include <cctype>
#include <string>

namespace burnish {

std::optional<FileKind> kind_by_name(std::filesystem::path file) {
  std::string extension = file.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".gz" || extension == ".zst" || extension == ".zstd") return kind_by_name(file.replace_extension());
  if (extension == ".parquet" || extension == ".arrow") return FileKind::Columnar;
  if (extension == ".jsonl" || extension == ".json" || extension == ".ndjson") return FileKind::Json;
  if (extension == ".csv" || extension == ".tsv" || extension == ".tab") return FileKind::Csv;
  if (extension == ".txt") return FileKind::Text;
  return std::nullopt;
}

std::optional<FileKind> kind_by_type(std::string_view type) {
  if (type == "text") return FileKind::Text;
  return type.find_first_of("./") == std::string_view::npos ? kind_by_name("data." + std::string(type)) : std::nullopt;
}

}  // namespace burnish
