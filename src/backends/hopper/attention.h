// Attention on sm_90, for the shapes that gpu::has_tiled_shape accepts.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

int64_t attention_workspace(const op::AttentionBackward& op, const gpu::GpuTraits& traits);

/// `next_task` is a counter in device memory, which is zero before each call and after it.
void attention(const gpu::Call& call, const op::Attention& op, uint32_t* next_task);
void attention_backward(const gpu::Call& call, const op::AttentionBackward& op, uint32_t* next_task);

}  // namespace burnish::hopper
