// The pieces of RMSNorm that the row norms and the head norms share.
#pragma once

#include "backends/gpu/vocabulary.h"
#include "ops/ops.h"

namespace burnish::gpu {

BURNISH_DEVICE float dot(const Chunk& a, const Chunk& b) {
  float sum = 0;
  BURNISH_UNROLL
  for (int i = 0; i < kChunk; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

BURNISH_DEVICE float inverse_rms(const op::RmsNorm& norm, float squares, int width) {
  return 1 / sqrtf(squares / static_cast<float>(width) + norm.epsilon);
}

/// chunk * factor * (gain_offset + gain), for the chunk that starts at `column`.
BURNISH_DEVICE Chunk times_gain(Chunk chunk, const op::RmsNorm& norm, int column, float factor = 1) {
  const Chunk gain = load_chunk(at<float>(norm.gain, 0, column));
  BURNISH_UNROLL
  for (int i = 0; i < kChunk; ++i) chunk[i] = chunk[i] * factor * (norm.gain_offset + gain[i]);
  return chunk;
}

}  // namespace burnish::gpu
