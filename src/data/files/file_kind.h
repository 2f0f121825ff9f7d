#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace burnish {

/// Columnar is Parquet or Arrow, a Workbook is Excel's, an Archive is a ZIP file, and a Document is Markdown.
enum class FileKind : uint8_t { Columnar, Json, Csv, Workbook, Archive, Text, Document };

/// The path without a last .gz, .zst, .xz or .bz2.
std::string without_compression(const std::string& file);

/// What the extension says, in any case and before any of those.
std::optional<FileKind> kind_by_name(const std::filesystem::path& file);

/// What a `ds_type` such as "csv" says.
std::optional<FileKind> kind_by_type(std::string_view type);

}  // namespace burnish
