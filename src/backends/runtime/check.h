#pragma once

#include <string_view>

#include "gpu_runtime.h"

namespace burnish::runtime {

using Status = BURNISH_RUNTIME(Error_t);

/// `action` completes "CUDA could not ...". A kernel's own fault shows up in whichever call comes after it.
void check(Status status, std::string_view action);

}  // namespace burnish::runtime
