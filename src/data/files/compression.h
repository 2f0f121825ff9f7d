#pragma once

#include <string_view>

#include "io/bytes.h"

namespace burnish {

/// Whether the bytes start as gzip, zstd, xz or bzip2 does.
bool is_compressed(std::string_view bytes);

/// Refuses a file that is damaged or cut off. `name` starts the message.
void decompress(std::string_view bytes, std::string_view name, OutputFile& out);

/// What `content` makes of `source`. Refuses more than a real file of `stored_size` bytes can hold.
Bytes expand(std::string_view name, size_t stored_size, const Bytes& source, const WriteContent& content);

}  // namespace burnish
