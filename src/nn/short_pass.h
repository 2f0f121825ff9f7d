// In a short pass, decoding a quantised weight to memory would take longer than its product, which therefore reads the
// codes itself.
#pragma once

#include <span>

#include "nn/frozen_matrix.h"

namespace burnish {

/// Fills the parts of a product's weight with the `codes` of each projection. False if it cannot take that matrix.
bool attach_codes(const MatrixShape& shape, std::span<const op::Decode> codes, std::span<op::Decode> parts);

/// These run the op on the weight that `codes` has for each projection. They do nothing, and return false, in a long
/// pass and for a matrix that op::QuantizedProduct cannot take.
bool run_if_short(Device& device, const MatrixShape& shape, std::span<const op::Decode> codes,
                  const op::Linear& linear);
bool run_if_short(Device& device, const MatrixShape& shape, std::span<const op::Decode> codes,
                  const op::LinearBackward& backward);

}  // namespace burnish
