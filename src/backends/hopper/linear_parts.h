// The kernels among which linear.cu chooses.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// All of the adapters' work in a short pass, with their staging: `hidden`, or `d_hidden` and the gradients.
bool takes_short_pass(const op::Linear& op);
void short_adapters(const gpu::Call& call, const op::Linear& op);
void short_adapters(const gpu::Call& call, const op::LinearBackward& op);

/// `hidden`, from staged adapters.
bool takes_projection(const op::Linear& op);
void project(const gpu::Call& call, const op::Linear& op);

/// `output` and the GLU, once `hidden` is there.
bool takes_gated_product(const op::Linear& op);
int64_t gated_workspace(const op::Glu& glu);
void gated_product(const gpu::Call& call, const op::Linear& op);

}  // namespace burnish::hopper
