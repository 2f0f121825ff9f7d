#include "report/comparison.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "report/chart.h"
#include "report/html.h"

namespace burnish::report {
namespace {

constexpr std::string_view kColours[] = {"part0", "part1", "part2", "part4", "part5", "part6", "part7", "part3"};
constexpr std::string_view kAbsent = "-";
constexpr size_t kMostColumns = 3;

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

const Point* saved_point(const ComparedRun& run, const std::string& name) {
  return run.curves.contains(name) ? last_until(run.curves.at(name), run.saved_step) : nullptr;
}

const Point* lowest_evaluation(const ComparedRun& run) {
  const auto curve = run.curves.find("eval_loss");
  return curve == run.curves.end() ? nullptr : &*std::ranges::min_element(curve->second, {}, &Point::value);
}

bool was_better_than_saved(const ComparedRun& run) {
  const Point* saved = saved_point(run, "eval_loss");
  return saved != nullptr && lowest_evaluation(run)->value < saved->value;
}

std::string value_of(const Point* point) {
  return point != nullptr ? fmt::format("{:.4f}", point->value) : std::string(kAbsent);
}

Grid with_a_column_for_each(std::span<const ComparedRun> runs) {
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
  if (std::ranges::any_of(runs, [](const ComparedRun& run) { return run.saved_step != run.steps; }))
    add("saved step", [](const ComparedRun& run) { return std::to_string(run.saved_step); });
  for (const std::string& name : curve_names(runs)) {
    add(name, [&](const ComparedRun& run) { return value_of(saved_point(run, name)); });
    if (name != "eval_loss" || std::ranges::none_of(runs, was_better_than_saved)) continue;
    add("lowest eval_loss", [](const ComparedRun& run) {
      const Point* lowest = lowest_evaluation(run);
      return lowest != nullptr ? fmt::format("{} at {}", value_of(lowest), lowest->step) : std::string(kAbsent);
    });
  }
  return grid;
}

/// There are only so many, and the runs with the lowest losses get them. The others have none, and are not drawn.
std::vector<std::string_view> colours_of(std::span<const ComparedRun> runs) {
  std::vector<size_t> order(runs.size());
  std::iota(order.begin(), order.end(), 0);
  const auto loss_of = [&](size_t index) -> double {
    const Point* saved = saved_point(runs[index], runs[index].curves.contains("eval_loss") ? "eval_loss" : "loss");
    return saved != nullptr ? saved->value : INFINITY;
  };
  if (runs.size() > std::size(kColours))
    std::ranges::sort(order, {}, [&](size_t index) { return std::pair(loss_of(index), index); });
  std::vector<std::string_view> colours(runs.size());
  for (size_t i = 0; i < std::min(runs.size(), std::size(kColours)); ++i) colours[order[i]] = kColours[i];
  return colours;
}

}  // namespace

Grid comparison_grid(std::span<const ComparedRun> runs) {
  Grid grid = with_a_column_for_each(runs);
  if (runs.size() <= kMostColumns) return grid;
  Grid turned(runs.size() + 1);
  for (std::vector<std::string>& row : grid) {
    for (size_t i = 0; i < row.size(); ++i) turned[i].push_back(std::move(row[i]));
  }
  return turned;
}

std::string comparison_page(std::span<const ComparedRun> runs) {
  const std::vector<std::string_view> colours = colours_of(runs);
  const Grid grid = comparison_grid(runs);
  std::string table;
  for (size_t row = 0; row < grid.size(); ++row) {
    table += "<tr>";
    for (size_t column = 0; column < grid[row].size(); ++column) {
      const auto [run, field] = runs.size() <= kMostColumns ? std::pair(column, row) : std::pair(row, column);
      const std::string_view colour = run > 0 && field == 0 ? colours[run - 1] : "";
      table += fmt::format(R"(<{} class="{}">{})", column == 0 ? "th" : "td", colour, escaped(grid[row][column]));
    }
  }
  const auto last_step =
      static_cast<double>(std::max<int64_t>(1, std::ranges::max(runs, {}, &ComparedRun::steps).steps));
  std::string charts;
  for (const std::string& name : curve_names(runs)) {
    std::vector<ChartLine> lines;
    for (size_t i = 0; i < runs.size(); ++i) {
      if (!colours[i].empty() && runs[i].curves.contains(name)) lines.push_back({colours[i], &runs[i].curves.at(name)});
    }
    charts += card(fmt::format("<h3>{}</h3>{}", escaped(name), draw_chart(lines, last_step)));
  }
  return whole_page(
      "Runs side by side",
      fmt::format(R"(<h1>Runs side by side</h1>{}<h2>Curves</h2><div class="grid">{}</div>)",
                  card(R"(<div class="wide"><table class="columns">)" + table + "</table></div>"), charts));
}

}  // namespace burnish::report
