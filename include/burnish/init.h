#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct InitOptions {
  std::string model;  ///< A folder, or a name on the Hub.
  std::string data;   ///< As a data set's `path`.
  std::filesystem::path file = "burnish.yml";
  /// Go into the config as they are, and the rest is chosen around them. Only `datasets.0.` may start a nested key.
  std::vector<Override> settings;
};

/// Writes a commented config that suits the model and the data and fits the device, and returns its text. It needs no
/// weights, and never replaces a file.
std::string init(const InitOptions& options, Observer& observer);

}  // namespace burnish
