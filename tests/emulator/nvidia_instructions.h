// NVIDIA's mma.m16n8k16 for fp16 and mma.m16n8k32 for bytes, with the register layouts that the PTX manual gives.
#pragma once

#include <cstdint>

#include "ops/product_format.h"

namespace burnish::emulator {

/// d += A B, for the whole wave at once, and for `count` matrices B and d. The arguments are this lane's registers:
/// four of A, and two of each B and four of each d. In INT8, d holds the bits of int32.
void execute_mma(ProductFormat format, int count, const uint32_t* a, const uint32_t* b, float* d);

}  // namespace burnish::emulator
