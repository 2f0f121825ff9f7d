// Forms that values take in the configuration files of transformers and PEFT.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "io/json_field.h"

namespace burnish {

/// Like read_json, but refuses a pipe or device, which a link in a stranger's model could name.
Json read_json_file(const std::filesystem::path& path);

/// Python's truth: not missing, null, false, zero or empty.
bool is_on(const JsonField& field);

/// An integer from 1 to `most`, or `fallback` if the field is missing or null.
int64_t size_or(const JsonField& field, int64_t fallback, int64_t most);

/// A number above 0 that fp32 can hold.
double positive(const JsonField& field);
double positive_or(const JsonField& field, double fallback);

}  // namespace burnish
