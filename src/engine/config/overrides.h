#pragma once

#include <span>

#include "burnish/config.h"
#include "engine/config/setting.h"

namespace burnish {

/// Changes the mapping `config` as if the file had said so. An override that is given twice is an InputError.
void apply_overrides(std::span<const Override> overrides, Setting& config);

}  // namespace burnish
