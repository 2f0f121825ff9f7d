#include "report/comparison.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "report/chart.h"
#include "report/html.h"

namespace burnish::report {
namespace {

constexpr std::string_view kColours[kMostComparedRuns] = {"part0", "part1", "part2", "part4",
                                                          "part5", "part6", "part7", "part3"};
constexpr std::string_view kAbsent = "-";

/// The losses first.
std::vector<std::string> curve_names(std::span<const ComparedRun> runs) {
  std::set<std::string> all;
  for (const ComparedRun& run : runs) {
    for (const auto& [name, curve] : run.curves) all.insert(name);
  }
  std::vector<std::string> names;
  for (const char* loss : {"loss", "eval_loss"}) {
    if (all.erase(loss) > 0) names.emplace_back(loss);
  }
  names.insert(names.end(), all.begin(), all.end());
  return names;
}

}  // namespace

Grid comparison_grid(std::span<const ComparedRun> runs) {
  Grid grid;
  const auto add = [&](const std::string& name, const auto& cell_of) -> const std::vector<std::string>& {
    std::vector<std::string>& row = grid.emplace_back(1, name);
    for (const ComparedRun& run : runs) row.emplace_back(cell_of(run));
    return row;
  };
  add("", [](const ComparedRun& run) { return run.name; });
  std::set<std::string> keys;
  for (const ComparedRun& run : runs) {
    for (const auto& [key, value] : run.settings) keys.insert(key);
  }
  for (const std::string& key : keys) {
    const auto& row = add(key, [&](const ComparedRun& run) {
      return run.settings.contains(key) ? std::string_view(run.settings.at(key)) : kAbsent;
    });
    if (std::count(row.begin() + 1, row.end(), row[1]) == std::ssize(runs)) grid.pop_back();
  }
  add("steps", [](const ComparedRun& run) { return std::to_string(run.steps); });
  if (std::ranges::any_of(runs, &ComparedRun::best_step)) {
    add("best step", [](const ComparedRun& run) {
      return run.best_step > 0 ? std::to_string(run.best_step) : std::string(kAbsent);
    });
  }
  for (const std::string& name : curve_names(runs)) {
    add(name, [&](const ComparedRun& run) {
      return run.curves.contains(name) ? fmt::format("{:.4f}", run.curves.at(name).back().value) : std::string(kAbsent);
    });
  }
  return grid;
}

std::string comparison_page(std::span<const ComparedRun> runs) {
  std::string table;
  for (const std::vector<std::string>& row : comparison_grid(runs)) {
    const bool is_heading = table.empty();
    table += "<tr><th>" + escaped(row[0]);
    for (size_t i = 0; i < runs.size(); ++i)
      table += (is_heading ? fmt::format(R"(<td class="{}">)", kColours[i]) : "<td>") + escaped(row[i + 1]);
  }
  const auto last_step =
      static_cast<double>(std::max<int64_t>(1, std::ranges::max(runs, {}, &ComparedRun::steps).steps));
  std::string charts;
  for (const std::string& name : curve_names(runs)) {
    std::vector<ChartLine> lines;
    for (size_t i = 0; i < runs.size(); ++i) {
      if (runs[i].curves.contains(name)) lines.push_back({kColours[i], &runs[i].curves.at(name)});
    }
    charts += card(fmt::format("<h3>{}</h3>{}", escaped(name), draw_chart(lines, last_step)));
  }
  return whole_page("Runs side by side",
                    fmt::format(R"(<h1>Runs side by side</h1>{}<h2>Curves</h2><div class="grid">{}</div>)",
                                card(R"(<table class="columns">)" + table + "</table>"), charts));
}

}  // namespace burnish::report
