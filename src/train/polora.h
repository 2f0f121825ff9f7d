#pragma once

#include "nn/parameters.h"
#include "ops/device.h"

namespace burnish {

/// The op for these adapters, with its table on the device and its zeroed state in `arena`. Throws an InputError if
/// anything else is trained.
op::PoLora set_up_polora(Device& device, Arena& arena, const Parameters& parameters);

}  // namespace burnish
