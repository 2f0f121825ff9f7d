// For front ends that show Burnish's reports to a person.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace burnish {

/// Valid UTF-8 with each control code but tab and newline spelled out, as in "\x1b". Messages quote users' files, so
/// every text passes through this on its way to a terminal.
std::string printable(std::string_view text);

/// "512 MiB", "1.25 GiB".
std::string format_bytes(int64_t bytes);

/// "0:07", "12:30", "3:05:00".
std::string format_duration(double seconds);

bool output_is_terminal();

/// The width of standard error, if that is a terminal which can redraw a line.
std::optional<int> progress_columns();

}  // namespace burnish
