// A run as its reports see it. Any of these texts may come from the user's files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "burnish/commands.h"

namespace burnish::report {

using Table = std::vector<std::pair<std::string, std::string>>;

/// What was measured after one step, by transformers' tags: "train/loss", "eval/loss" and so on.
struct Reading {
  int64_t step = 0;
  std::vector<Metric> values;
};

struct Point {
  double step = 0;
  double value = 0;
};
using Curve = std::vector<Point>;

/// What was last measured of the weights of this step, or before it. Null if nothing was.
inline const Point* last_until(const Curve& curve, int64_t step) {
  const auto after = std::ranges::upper_bound(curve, static_cast<double>(step), {}, &Point::step);
  return after == curve.begin() ? nullptr : &*std::prev(after);
}

struct MemoryPart {
  std::string name;
  double share = 0;  ///< Of the limit.
  std::string size;
};

struct RunView {
  std::string title;
  std::string release;  ///< Of Burnish.
  std::string base_model;
  bool base_is_local = false;
  bool is_adapter = true;
  bool is_multimodal = false;
  bool saw_images = false;
  /// How training changed the base under an adapter.
  struct {
    int bits = 0;  ///< 0 if it is used as it comes.
    bool nested = false;
    bool has_config = false;  ///< `model_config` changed its config.json.
    int64_t vocabulary = 0;   ///< 0 if it has not grown.
  } base;
  /// Whether the page may show what comes from the data or names a path: the audit, notices and samples.
  bool quotes_data = false;
  std::string data_names;
  Table settings;
  std::vector<MemoryPart> memory;
  std::string plan;
  std::string audit;
  std::vector<Example> examples;

  bool is_running = true;
  std::string state;  ///< "Finished", or why not.
  int64_t step = 0;
  int64_t total_steps = 0;
  int64_t result_step = 0;  ///< That of the final weights.
  Table headlines;
  std::map<std::string, Curve, std::less<>> curves;  ///< By tag. None is empty.
  std::vector<std::string> notices;
};

}  // namespace burnish::report
