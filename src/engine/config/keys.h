#pragma once

#include <span>
#include <string_view>

#include "burnish/config.h"
#include "engine/config/run_config.h"
#include "engine/config/setting.h"

namespace burnish {

/// One top-level key. Reading, overrides, `burnish keys` and docs/configuration.md all come from the table of these.
struct Key {
  KeyDescription description;
  /// Checks the value, which is set, and stores it. May be null.
  void (*read)(const Setting& value, RunConfig& config) = nullptr;
};

std::span<const Key> key_table();

/// The rows of the table that are not honoured.
std::vector<Key> foreign_keys();

}  // namespace burnish
