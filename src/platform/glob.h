#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

inline constexpr int kDeepestListing = 32;

bool has_wildcard(std::string_view pattern);

/// As in a shell, `*`, `?` and `[a-z]` stay within one name and do not match its leading dot, and `**` stands for any
/// number of folders.
bool matches_glob(std::string_view pattern, std::string_view path);

/// The files in a folder and up to `depth` levels below it, as sorted relative paths. Hidden files and folders are left
/// out. A folder that cannot be listed is an InputError. `planned` is the real path of a file that counts as being
/// there.
std::vector<std::string> files_below(const std::filesystem::path& folder, int depth = kDeepestListing,
                                     const std::filesystem::path& planned = {});

/// The files that a pattern matches, sorted.
std::vector<std::filesystem::path> expand_glob(const std::filesystem::path& pattern,
                                               const std::filesystem::path& planned = {});

}  // namespace burnish
