// Large products with both factors rounded to bf16 and sums in fp32, for processors with AMX or AVX-512 BF16.
#pragma once

#include "backends/cpu/product.h"
#include "backends/cpu/scratch.h"
#include "ops/ops.h"

namespace burnish::cpu {

bool has_bf16_products();

/// Enough for any product of the op, forward or backward.
int64_t bf16_product_floats(const op::Linear& op);

void multiply_in_bf16(const Team& team, Scratch scratch, const Product& product);

}  // namespace burnish::cpu
