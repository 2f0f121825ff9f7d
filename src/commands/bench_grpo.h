#pragma once

#include "burnish/commands.h"
#include "ops/profiler.h"
#include "session/session.h"

namespace burnish {

/// `needs` are those of training, without the sizes.
Needs needs_of_grpo(const BenchOptions& options, Needs needs);

/// Whole steps: each prompt's completions, all of full length, and one update on them with random advantages.
void time_grpo(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result);

}  // namespace burnish
