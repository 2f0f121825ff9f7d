#pragma once

#include <string>

#include "engine/config/run_config.h"

namespace burnish {

/// Reads the file or mapping that the key `deepspeed` gives, and refuses an entry that would train differently from
/// `config`. Returns what the user should be told of the rest.
std::string check_deepspeed(const Setting& deepspeed, const RunConfig& config);

}  // namespace burnish
