// One config, trained with each combination of some settings. docs/sweeps.md describes it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct SweepOptions {
  std::filesystem::path file;  ///< Its keys have lists of values, as for Axolotl's `--sweep`.
  /// YAML or JSON to read instead of the file, whose name then serves only in messages.
  std::optional<std::string> text{};
};

struct SweepResult {
  std::vector<std::filesystem::path> finished;  ///< The runs' folders, in the order of the file.
  std::vector<std::filesystem::path> diverged;
  std::vector<std::filesystem::path> refused;  ///< For a fault in their input, which a notice has named.
  bool interrupted = false;                    ///< The observer stopped it. The same call goes on from there.
  std::string table;                           ///< What `compare` makes of the finished runs, if there are two or more,
  std::filesystem::path page;                  ///< and the page that it has written.
};

/// On one device. Each run has a folder in `output_dir`, and gives the bytes that it would give alone.
SweepResult sweep(const ConfigSource& source, const SweepOptions& options, Observer& observer);

}  // namespace burnish
