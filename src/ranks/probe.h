#pragma once

#include "ops/backend.h"
#include "ranks/ranks.h"

namespace burnish {

/// Runs each collective on known values in the device's memory. Throws an Error if a result is wrong, or does not come
/// within two minutes.
void probe_transport(Ranks& ranks, Backend& backend);

}  // namespace burnish
