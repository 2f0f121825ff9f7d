// The keys of preference training.
#pragma once

#include <string_view>

#include "config/notes.h"
#include "config/run_config.h"

namespace burnish {

/// What `rl` asks for. It is read before `datasets`, whose types depend on it.
Method read_method(const Setting& settings);

/// Fills in `config.preference`. Keys of other methods, and those that no method applies, are noted and turned off.
void read_preference(RunConfig& config, Notes& notes);

/// As `rl` and `dpo_loss_type` spell them.
std::string_view name_of(Method method);
std::string_view name_of(DpoTerm::Kind kind);

}  // namespace burnish
