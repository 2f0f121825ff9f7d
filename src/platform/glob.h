#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

bool has_wildcard(std::string_view pattern);

/// As in a shell, `*`, `?` and `[a-z]` stay within one name and do not match its leading dot, and `**` stands for any
/// number of folders.
bool matches_glob(std::string_view pattern, std::string_view path);

/// The files in a folder and up to `depth` levels below it, as sorted relative paths. Hidden files and folders are left
/// out. A folder that cannot be listed is an InputError.
std::vector<std::string> files_below(const std::filesystem::path& folder, int depth = 32);

/// The files that a pattern matches, sorted.
std::vector<std::filesystem::path> expand_glob(const std::filesystem::path& pattern);

}  // namespace burnish
