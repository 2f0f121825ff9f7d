#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace burnish {

/// The contents of the files in a folder, in the order of their names.
std::vector<std::string> read_seeds(const std::filesystem::path& folder);

/// The words of a libFuzzer dictionary: one on each line, in quotes, with the escapes \\, \" and \xNN.
std::vector<std::string> read_dictionary(const std::filesystem::path& file);

/// One of `seeds` after a few edits, which depend only on `key`.
std::string mutate(const std::vector<std::string>& seeds, const std::vector<std::string>& words, uint64_t key);

}  // namespace burnish
