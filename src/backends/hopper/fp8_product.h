// FP8 products on sm_90, with the adapters' term added before the result is written.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// See ModelSpec::narrowest_bytes. A square matrix must have twice this width.
inline constexpr int kNarrowestFp8 = 512;

/// The library has narrower tiles for few rows, as in generation.
inline bool takes(const op::ByteProduct& op) { return op.output.rows > 128 || op.output.dtype == DType::F32; }

void fp8_product(const gpu::Call& call, const op::ByteProduct& op);

}  // namespace burnish::hopper
