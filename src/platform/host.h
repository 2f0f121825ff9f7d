// What a report on this machine needs to know of it.
#pragma once

#include <filesystem>
#include <string>

namespace burnish {

/// "Linux 6.8.0 on x86_64". It does not name the machine.
std::string system_description();

/// Whether the environment variable is set, and to nothing.
bool is_variable_empty(const char* name);

bool can_read_and_write(const std::filesystem::path& file);

}  // namespace burnish
