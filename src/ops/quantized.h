#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/ops.h"

namespace burnish {

/// bitsandbytes rounds the product before it adds. Written so, no compiler fuses the two.
BURNISH_SHARED float nested_scale(float value, float nest_scale, float offset) {
  return fmaf(value, nest_scale, 0.0F) + offset;
}

BURNISH_SHARED float decoded_scale(const op::Decode& op, int64_t block) {
  if (!op.format.nested) return static_cast<const float*>(op.scales.data)[block];
  return nested_scale(
      static_cast<const float*>(op.scale_values.data)[static_cast<const uint8_t*>(op.scales.data)[block]],
      static_cast<const float*>(op.scale_scales.data)[block / op::kScalesPerNest],
      *static_cast<const float*>(op.scale_offset.data));
}

/// The table's entry for value number `index` of the flattened matrix.
BURNISH_SHARED float code_value(const op::Decode& op, int64_t index) {
  const auto* codes = static_cast<const uint8_t*>(op.codes.data);
  const int code = op.format.bits == 8 ? codes[index] : codes[index / 2] >> (index % 2 == 0 ? 4 : 0) & 15;
  return static_cast<const float*>(op.code_values.data)[code];
}

BURNISH_SHARED float decoded_value(const op::Decode& op, int64_t index) {
  return code_value(op, index) * decoded_scale(op, index / op.format.block_size);
}

}  // namespace burnish
