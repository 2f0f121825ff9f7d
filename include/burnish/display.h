// For front ends that show Burnish's reports to a person.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "burnish/observer.h"

namespace burnish {

/// Valid UTF-8 with each control code but tab and newline spelled out, as in "\x1b". Messages quote users' files, so
/// every text passes through this on its way to a terminal.
std::string printable(std::string_view text);

/// "512 MiB", "1.25 GiB".
std::string format_bytes(int64_t bytes);

/// "0:07", "12:30", "3:05:00".
std::string format_duration(double seconds);

/// "step  3/40  loss 0.6931  lr 2.0e-04 ...".
std::string describe(const StepReport& report);

/// "0.6931 on 120 tokens", and any reward margin and accuracy, or metrics of answers.
std::string describe(const Evaluation& evaluation);

/// The same as a sentence, for the evaluation after `step`.
std::string describe(int64_t step, const Evaluation& evaluation);

/// The columns that valid UTF-8 takes on a terminal.
int display_width(std::string_view text);

/// The width of standard output, if that is a terminal.
std::optional<int> output_columns();

/// The width of standard error, if that is a terminal which can redraw a line.
std::optional<int> progress_columns();

}  // namespace burnish
