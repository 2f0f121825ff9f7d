#pragma once

#include <map>
#include <span>
#include <string>

#include "report/run_view.h"
#include "report/text_table.h"

namespace burnish::report {

inline constexpr size_t kMostComparedRuns = 64;

/// Its texts must be valid UTF-8.
struct ComparedRun {
  std::string name;
  std::map<std::string, std::string> settings;
  std::map<std::string, Curve> curves;  ///< By their names in trainer_state.json, such as "eval_loss". None is empty.
  int64_t steps = 0;
  int64_t saved_step = 0;  ///< Of its weights.
};

/// A column for each of a few runs, or a row for each of many: the settings that differ, each curve's value for the
/// saved weights, and the lowest evaluation loss if that was another's.
Grid comparison_grid(std::span<const ComparedRun> runs);

std::string comparison_page(std::span<const ComparedRun> runs);

}  // namespace burnish::report
