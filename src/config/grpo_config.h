// The keys inside `trl`, which are those of GRPO.
#pragma once

#include "config/key_rules.h"
#include "config/notes.h"
#include "config/run_config.h"

namespace burnish {

std::vector<KeyFacts> trl_key_facts();

/// Fills in `config.grpo`, after read_preference and read_sharding.
void read_grpo(RunConfig& config, Notes& notes);

/// Those that change the result, for a checkpoint. Null unless the run is online.
Json recorded_trl_keys(const RunConfig& config);

/// How many completions a run has, on all its ranks.
struct CompletionCounts {
  int64_t in_step = 0;
  int64_t in_batch = 0;  ///< They are sampled together, and make one step or several.

  CompletionCounts(const GrpoOptions& options, const BatchOptions& batch)
      : in_step(batch.micro_batch_size * batch.gradient_accumulation_steps),
        in_batch(options.batch_size > 0 ? options.batch_size : in_step) {}

  /// Refuses a batch that is not made of whole groups and whole steps.
  void check(const RunConfig& config) const;
};

}  // namespace burnish
