#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace burnish {

/// Columnar is Parquet or Arrow.
enum class FileKind : uint8_t { Columnar, Json, Csv, Text };

/// What the extension says, in any case and before any .gz or .zst.
std::optional<FileKind> kind_by_name(std::filesystem::path file);

/// What a `ds_type` such as "csv" says.
std::optional<FileKind> kind_by_type(std::string_view type);

}  // namespace burnish
