#pragma once

#include "check/comparer.h"
#include "train/planner.h"

namespace burnish {

/// Compares with the reference each kernel that this run would use, and replaces those that fail, as a Comparer does.
/// It takes a real step on a small model with the same head size, ranks, types and formats. Of `workload`, only what is
/// computed counts, not how much.
void check_kernels(Backend& backend, const ModelSpec& model, const Workload& workload, KernelFindings& findings);

}  // namespace burnish
