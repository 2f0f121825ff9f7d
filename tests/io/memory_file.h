#pragma once

#include <string>
#include <string_view>

#include "platform/file_system.h"

namespace burnish {

/// Keeps what is written, for tests that write too often to wait for a disk.
struct MemoryFile final : OutputFile {
  void write(std::string_view bytes) override { content += bytes; }
  void sync() override {}

  std::string content;
};

}  // namespace burnish
