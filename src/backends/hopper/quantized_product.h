// Products with 4-bit weights on sm_90, which are decoded on their way to the tensor cores.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// See DeviceInfo::short_pass_tokens.
inline constexpr int64_t kShortPassTokens = 512;

/// It takes kProductWorkspace.
void quantized_product(const gpu::Call& call, const op::QuantizedProduct& op);

}  // namespace burnish::hopper
