// The thin products of adapters. They take little arithmetic for each value that they read, so they read activations in
// place, a block at a time, and apply dropout to a block while it is in the cache.
#pragma once

#include "backends/cpu/cpu_ops.h"

namespace burnish::cpu {

/// Enough workspace for any of the functions below.
int64_t low_rank_floats(const op::Linear& op, const Team& team);

void compute_hidden(const op::Linear& op, const Resources& resources);
void compute_d_hidden(const op::LinearBackward& op, const Resources& resources);

/// Adds to d_a and d_b. It needs d_hidden.
void add_adapter_gradients(const op::LinearBackward& op, const Resources& resources);

/// d_input += the sum of (d_hidden a) * M
void add_masked_d_input(const op::LinearBackward& op, const Resources& resources);

}  // namespace burnish::cpu
