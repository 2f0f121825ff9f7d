#pragma once

#include <span>
#include <string>
#include <string_view>

#include "report/run_view.h"

namespace burnish::report {

struct ChartLine {
  std::string_view style;  ///< A class of style.css.
  const Curve* curve = nullptr;
};

/// An SVG element, with steps from 0 to `last_step` across. Values that are not finite are left out.
std::string draw_chart(std::span<const ChartLine> lines, double last_step);

/// At most about `most` points. The lowest and the highest of each stretch stay, so no spike is lost.
Curve thin_out(const Curve& curve, size_t most);

}  // namespace burnish::report
