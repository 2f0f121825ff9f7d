#pragma once

#include <map>
#include <span>
#include <string>

#include "report/run_view.h"
#include "report/text_table.h"

namespace burnish::report {

/// The page has a colour for each.
inline constexpr size_t kMostComparedRuns = 8;

/// Its texts must be valid UTF-8.
struct ComparedRun {
  std::string name;
  std::map<std::string, std::string> settings;
  std::map<std::string, Curve> curves;  ///< By their names in trainer_state.json, such as "eval_loss". None is empty.
  int64_t steps = 0;
  int64_t best_step = 0;  ///< 0 if the run kept none.
};

/// A column for each run: the settings that differ, and then each curve's last value.
Grid comparison_grid(std::span<const ComparedRun> runs);

std::string comparison_page(std::span<const ComparedRun> runs);

}  // namespace burnish::report
