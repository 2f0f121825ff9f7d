#pragma once

#include "burnish/commands.h"
#include "ops/profiler.h"
#include "session/session.h"

namespace burnish {

/// Room for all of `options.batch` texts at once.
Needs needs_of_generation(const BenchOptions& options);

/// Continues random prompts greedily, and fills in the speeds. The profiler is left with the last step.
void time_generation(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result);

/// As in BenchResult.
double bound_tokens_per_second(Session& session, const BenchOptions& options);

}  // namespace burnish
