#pragma once

#include <string>
#include <string_view>

#include "report/html.h"
#include "report/run_view.h"

namespace burnish::report {

inline constexpr std::string_view kPageFile = "report.html";
inline constexpr int kRefreshSeconds = 10;

/// One page that loads nothing and has no script. While the run goes on, a browser reloads it by itself. The view's
/// texts must be valid UTF-8.
std::string html_page(const RunView& run);

}  // namespace burnish::report
