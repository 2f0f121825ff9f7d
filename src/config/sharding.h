#pragma once

#include "config/notes.h"
#include "config/run_config.h"

namespace burnish {

/// Makes `config` that of a run on so many ranks. The stage comes from `deepspeed` or the FSDP keys, where an entry
/// that would train differently from `config` is refused.
void read_sharding(RunConfig& config, int ranks, Notes& notes);

/// Makes a step as large as that of so many ranks.
void set_batch_ranks(RunConfig& config, int ranks);

/// Once it is known whether the run keeps fp32 masters, which stage 3 needs.
void settle_stage(RunConfig& config, bool has_masters, const Notify& notify);

/// The most tokens that one rank gets in a step, if no sequence is longer than `longest`.
int64_t step_tokens_of_rank(const RunConfig& config, int64_t longest);

}  // namespace burnish
