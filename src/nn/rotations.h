#pragma once

#include "nn/decoder_spec.h"
#include "ops/device.h"

namespace burnish {

/// The tables that op::Rope reads, for positions below `length`. The rows for the long frequencies, if a sample can
/// need them, start at `longest_short`.
struct Rotations {
  Tensor keys;
  Tensor queries;  ///< Absent if it would equal `keys`.

  Rotations(Device& device, const RopeSpec& rope, int64_t length);
};

/// Such a table on the host: [positions, cosines and then sines]. `growth` is the queries'.
std::vector<float> rotation_table(const RopeSpec& rope, int64_t length, float growth = 0);

}  // namespace burnish
