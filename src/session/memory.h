#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/commands.h"
#include "platform/system.h"
#include "session/compute.h"
#include "train/planner.h"

namespace burnish {

struct MemoryBudget {
  int64_t limit = 0;     ///< For the arena and the overhead together.
  int64_t overhead = 0;  ///< What the driver and libraries take; on the host, also the program and its data.
  int64_t pinnable = 0;  ///< Of the host's memory, for a GPU's plan.
  int64_t teacher = 0;   ///< The part of the overhead that a second model takes.

  MemoryLimits limits() const { return {.arena = limit - overhead, .host = pinnable}; }
};

/// With this limit, whatever is free.
MemoryBudget budget_of(const Compute& compute, int64_t limit, const HostMemory& machine = host_memory());

/// The budget is `wanted`, or else a fixed share of the device's memory, so that plans repeat. It is lowered, with a
/// notice, if less is free.
MemoryBudget memory_budget(const Compute& compute, std::optional<int64_t> wanted, const Notify& notify,
                           const HostMemory& machine = host_memory());

/// `bytes` if the device can pin that much of the host's memory now, and otherwise less, which it can. No driver says
/// where its limit is, and under WSL that may be half a GiB, so this tries.
int64_t pinnable_part(Backend& backend, int64_t bytes);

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
