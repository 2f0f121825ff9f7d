#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "io/json.h"
#include "report/run_view.h"

namespace burnish::report {

inline constexpr std::string_view kEventsFolder = "runs";

/// Hands a run's readings to another tool. Each call may throw an Error, after which it takes no more.
class Tracker {
 public:
  virtual ~Tracker() = default;

  virtual void add(const Reading& reading) = 0;
  virtual void finish(bool /*has_failed*/) {}
};

/// Writes TensorBoard's events to a new subfolder of `folder`.
std::unique_ptr<Tracker> track_in_tensorboard(const std::filesystem::path& folder);

/// Whether `folder` holds such subfolders, and nothing else.
bool holds_only_events(const std::filesystem::path& folder);

/// Starts a Python process that calls `wandb.init(**arguments)`, and logs there. Training never waits for it.
std::unique_ptr<Tracker> track_in_wandb(const Json& arguments);

}  // namespace burnish::report
