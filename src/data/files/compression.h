#pragma once

#include <string_view>

#include "io/file_system.h"

namespace burnish {

/// Whether the bytes start as gzip or zstd does.
bool is_compressed(std::string_view bytes);

/// Refuses a file that is damaged or cut off. `name` starts the message.
void decompress(std::string_view bytes, std::string_view name, OutputFile& out);

}  // namespace burnish
