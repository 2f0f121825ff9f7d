#pragma once

#include <functional>
#include <string>
#include <vector>

#include "burnish/error.h"

namespace burnish {

struct DoctorOptions {
  std::string device = "auto";  ///< As the config key.
  bool skip_train = false;
};

struct DoctorResult {
  struct Check {
    std::string name;
    bool ok = false;
    std::string detail;  ///< What was found; if it failed, with a remedy. It holds no secrets and no home folder.
  };
  std::vector<Check> checks;  ///< In order, up to the first that failed.

  bool ok() const { return !checks.empty() && checks.back().ok; }
};

/// Proves that this machine trains correctly, or finds out why not. A failed check is a result, not an exception.
/// `on_check`, if set, hears each as it ends.
DoctorResult doctor(const DoctorOptions& options, const std::function<void(const DoctorResult::Check&)>& on_check = {});

/// On one line.
std::string to_json(const DoctorResult& result);

}  // namespace burnish
