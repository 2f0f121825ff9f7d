#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ops/ops.h"

namespace burnish {

/// Empty if the matrix as a whole is within `tolerance` of `expected`, in relative norm, and no single value is far
/// out. Otherwise it says where not. NaN never passes.
std::string describe_mismatch(std::span<const float> actual, std::span<const float> expected, int64_t columns,
                              double tolerance);

/// Whether a result of the op is codes in INT8.
bool is_int8(const Op& op, const Tensor& result);

/// Turns those codes' bytes into their values plus 128, so that -1 and 0 are neighbours.
void put_in_order(std::span<float> bytes);

}  // namespace burnish
