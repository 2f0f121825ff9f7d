#pragma once

#include "config/notes.h"
#include "config/run_config.h"

namespace burnish {

/// Makes `config` that of a run on so many ranks. The stage comes from `deepspeed` or the FSDP keys, where an entry
/// that would train differently from `config` is refused.
void read_sharding(RunConfig& config, int ranks, Notes& notes);

/// The most tokens that one rank gets in a step of `batch`, if no sequence is longer than `longest`.
int64_t step_tokens_of_rank(const RunConfig& config, const BatchOptions& batch, int64_t longest);

}  // namespace burnish
