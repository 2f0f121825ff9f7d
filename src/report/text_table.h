#pragma once

#include <string>
#include <vector>

namespace burnish::report {

/// Rows of cells. The first cell of each names the row.
using Grid = std::vector<std::vector<std::string>>;

/// A line for each row, with the names on the left and the other cells aligned on the right.
std::string text_table(const Grid& grid);

}  // namespace burnish::report
