#pragma once

#include <span>
#include <vector>

#include "config/key_rules.h"
#include "config/run_config.h"

namespace burnish {

/// One top-level key.
using Key = KeyOf<RunConfig>;

std::span<const Key> key_table();

/// The rows of the table that are not honoured.
std::vector<Key> foreign_keys();

}  // namespace burnish
