#pragma once

#include "burnish/commands.h"
#include "ops/profiler.h"
#include "session/session.h"

namespace burnish {

/// Room for all of `options.batch` texts at once.
Needs needs_of_generation(const BenchOptions& options);

/// Continues random prompts greedily, and fills in the speeds. The profiler is left with the last step.
/// Returns the fewest bytes that the timed steps had to read for each new token.
double time_generation(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result);

}  // namespace burnish
