// Cuts runs of rows, such as samples or experts' rows, into spans of one size, with no table: run r owns the slots from
// offsets[r] / size + r up to the next run's. That leaves at most one slot a run empty.
#pragma once

#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// A span of positions within one sample, or other run.
struct Span {
  int sample_start;  ///< The sample's first token.
  int length;        ///< Of the sample.
  int first;         ///< Position. At least `length` if there is nothing here.
  int sample;
};

BURNISH_DEVICE Span span_in_slot(const Tensor& offsets, int slot, int size) {
  const int32_t* starts = at<int32_t>(offsets, 0);
  int sample = 0;
  for (int beyond = static_cast<int>(offsets.columns) - 1; beyond - sample > 1;) {
    const int middle = (sample + beyond) / 2;
    if (starts[middle] / size + middle <= slot) {
      sample = middle;
    } else {
      beyond = middle;
    }
  }
  const int start = starts[sample];
  return {start, starts[sample + 1] - start, (slot - start / size - sample) * size, sample};
}

inline int64_t slot_count(int64_t rows, const Tensor& offsets, int size) { return rows / size + offsets.columns - 1; }

}  // namespace burnish::gpu
