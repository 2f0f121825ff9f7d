#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace burnish {

/// Empty if the matrix as a whole is within `tolerance` of `expected`, in relative norm, and no single value is far
/// out. Otherwise it says where not. NaN never passes.
std::string describe_mismatch(std::span<const float> actual, std::span<const float> expected, int64_t columns,
                              double tolerance);

}  // namespace burnish
