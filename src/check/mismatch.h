#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace burnish {

/// Empty if the matrix as a whole is within `tolerance` of `expected`, in relative norm, and no single value is far
/// out. Otherwise it says where not. NaN never passes.
std::string describe_mismatch(std::span<const float> actual, std::span<const float> expected, int64_t columns,
                              double tolerance);

/// For the values of bytes. Moves each by 256 where that brings it nearer to the expected one: INT8's -1 and 0 are
/// neighbours, though their bytes are 255 and 0.
void unwrap_bytes(std::span<float> actual, std::span<const float> expected);

}  // namespace burnish
