#include "burnish/compare.h"

#include <fmt/format.h>

#include "burnish/display.h"
#include "core/error.h"
#include "io/json_field.h"
#include "platform/files.h"
#include "platform/hash.h"
#include "report/comparison.h"
#include "report/html_page.h"
#include "results/inspection.h"
#include "run/checkpoint.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostSteps = int64_t{1} << 40;
constexpr size_t kMostCurves = 500;

/// The data and the base are known by their hashes, since a result names no path.
void add_settings(const RunRecord& record, report::ComparedRun& run) {
  constexpr size_t kHashDigits = 8;
  const JsonField recorded(record.run, run.name);
  if (!recorded) return;  // Another trainer's.
  for (const auto& [key, value] : recorded["settings"].members())
    run.settings[printable(key)] = printable(value.is<std::string>() ? value.string() : value.json().dump());
  if (!record.extensions.empty()) run.settings["extended to"] = fmt::format("{}", fmt::join(record.extensions, ", "));
  run.settings["base model"] = printable(recorded["model"].string().substr(0, kHashDigits));
  run.settings["data"] = hash_of(recorded["data"].json().dump()).substr(0, kHashDigits);
}

report::ComparedRun read_run(const fs::path& folder) {
  const fs::path file = saved_file(folder, kStateFile);
  if (has_unfinished_run(folder))
    refuse("{}: its last run has not finished; name one of its checkpoints, or wait", folder.string());
  if (!path_exists(file))
    refuse("{}: has no {}; name a run's output folder, or a checkpoint", folder.string(), kStateFile);
  const Json json = read_python_json(file);
  const JsonField state(json, file.string());
  report::ComparedRun run{.name = printable(folder.string())};
  run.steps = state["global_step"].integer_in(0, kMostSteps);
  run.saved_step = result_step_in(folder).value_or(run.steps);
  add_settings(run_record_in(folder), run);
  for (const JsonField& entry : state["log_history"].items()) {
    for (const auto& [name, value] : entry.members()) {
      const bool is_quality = name == "loss" || name.starts_with("eval_") || name.starts_with("rewards/");
      if (!is_quality || (!value.is<double>() && !value.is<int64_t>())) continue;
      run.curves[printable(name)].push_back({entry["step"].number(), value.number()});
      if (run.curves.size() > kMostCurves) entry.reject(fmt::format("brings the figures to more than {}", kMostCurves));
    }
  }
  return run;
}

}  // namespace

std::string compare(std::span<const fs::path> folders, const fs::path& page) {
  if (folders.size() < 2 || folders.size() > report::kMostComparedRuns)
    refuse("from 2 to {} runs can be compared, but {} are named", report::kMostComparedRuns, folders.size());
  std::vector<report::ComparedRun> runs;
  for (const fs::path& folder : folders) runs.push_back(read_run(folder));
  if (!page.empty()) {
    if (fs::is_regular_file(page) && (page.filename() == report::kPageFile || !report::is_html_page(read_file(page))))
      refuse("{}: is not an earlier comparison, so it is not replaced; choose another `output`", page.string());
    save_file(page, report::comparison_page(runs));
  }
  return report::text_table(report::comparison_grid(runs));
}

}  // namespace burnish
