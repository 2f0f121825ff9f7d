// Parquet and Arrow files are read by Apache Arrow. It is large and optional, so it lives in a module
// that only such a file loads.
#pragma once

#include <cstdint>
#include <string_view>

#include "platform/file_system.h"

namespace burnish {

/// Bytes that are not text become an object with this one key, which no reader of text takes. Its value is the
/// Base64 of an image's bytes, and for any others true.
inline constexpr std::string_view kNotUtf8Mark = "<bytes that are not UTF-8>";

}  // namespace burnish

/// The module's entry point. Returns the number of rows in the content of a Parquet or Arrow file and, unless `lines`
/// is null, writes each there as a line of JSON. `name` starts the message of an InputError.
extern "C" [[gnu::visibility("default")]] int64_t burnish_read_columnar(std::string_view bytes, std::string_view name,
                                                                        burnish::OutputFile* lines);
