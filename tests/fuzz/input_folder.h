#pragma once

#include <filesystem>
#include <string_view>

#include "support/testing.h"

namespace burnish {

/// For parsers that take a path. It lasts as long as the process.
inline const TemporaryFolder& input_folder() {
  static const TemporaryFolder folder;
  return folder;
}

inline std::filesystem::path write_input(std::string_view name, std::string_view content) {
  std::filesystem::remove(input_folder().path() / name);  // ext4 goes to the disk for a file that is overwritten.
  return input_folder().write(name, content);
}

}  // namespace burnish
