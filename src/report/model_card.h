#pragma once

#include <string>
#include <string_view>

#include "report/run_view.h"

namespace burnish::report {

inline constexpr std::string_view kCardFile = "README.md";

/// The card for the Hub. It holds no time and no sample, so equal runs write equal cards.
std::string model_card(const RunView& run);

/// Whether model_card wrote this, and nobody has changed it since.
bool is_unedited_card(std::string_view text);

}  // namespace burnish::report
