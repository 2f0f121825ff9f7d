#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/commands.h"
#include "session/compute.h"
#include "train/planner.h"

namespace burnish {

struct MemoryBudget {
  int64_t limit = 0;     ///< For the arena and the overhead together.
  int64_t overhead = 0;  ///< What the driver and libraries take; on the host, also the program and its data.
};

int64_t memory_overhead(const Compute& compute);

/// The budget is `wanted`, or else a fixed share of the device's memory, so that plans repeat. It is lowered, with a
/// notice, if less is free.
MemoryBudget memory_budget(const Compute& compute, std::optional<int64_t> wanted, const Notify& notify);

/// The arena's share of the budget, and the host memory that a GPU's plan may pin.
MemoryLimits limits_of(const Compute& compute, const MemoryBudget& budget);

/// Settings with which the run would fit, given the `smallest` plan, which does not.
std::string advice_to_fit(const Compute& compute, ModelSpec model, Workload workload, const MemoryBudget& budget,
                          const Plan& smallest);

/// Throws an InputError if nothing fits.
Plan plan_that_fits(const Compute& compute, const ModelSpec& model, const Workload& workload,
                    const MemoryBudget& budget);

/// "no recomputation", or "7 of 60 blocks recomputed" and what is offloaded and tiled.
std::string describe_recomputation(const Plan& plan, const ModelSpec& model);

/// They add up to the run's peak.
std::vector<PlanResult::Part> memory_parts(const Plan& plan, const ModelSpec& model, const Compute& compute,
                                           const MemoryBudget& budget);

/// One line for the user.
std::string describe_plan(const Plan& plan, const ModelSpec& model, const MemoryBudget& budget);

/// Whether the run keeps fp32 masters: as `wanted` says, or else if a plan with them fits and they, the weights and the
/// optimizer leave a third of the memory for activations. Only full fine-tuning in bf16 can do without.
bool keeps_masters(const Compute& compute, const ModelSpec& model, const Workload& workload, const MemoryBudget& budget,
                   std::optional<bool> wanted, const Notify& notify);

}  // namespace burnish
