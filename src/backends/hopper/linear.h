// A Linear on sm_90. Each of its parts runs on a kernel of this folder if one takes it, and otherwise on the portable
// ones.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// Whether any part does.
bool takes(const op::Linear& op);
bool takes(const op::LinearBackward& op);

/// Beyond what the portable kernels ask for.
int64_t linear_workspace(const op::Linear& op);

void linear(const gpu::Call& call, const op::Linear& op);
void linear(const gpu::Call& call, const op::LinearBackward& op);

}  // namespace burnish::hopper
