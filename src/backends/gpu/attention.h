// What the attention kernels share. Backward runs in two sweeps, one for d_query and one for d_key and d_value, so that
// every result has one writer and no sum depends on timing.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// Calls action<head size>() for an op that has_tiled_shape.
template <typename Action>
void with_head_size(const op::Attention& op, Action action) {
  if (op.head_size == 64) action.template operator()<64>();
  if (op.head_size == 128) action.template operator()<128>();
  if (op.head_size == 256) action.template operator()<256>();
}

/// Writes rowsum(d_output * output) to the start of the workspace, and returns it as fp32 [query heads, tokens].
Tensor output_dots(const Call& call, const op::AttentionBackward& op);

void plain_attention(const Call& call, const op::Attention& op);
void plain_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);
void tiled_attention(const Call& call, const op::Attention& op);
void tiled_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);

/// A run of positions within one sample.
struct Span {
  int sample_start;  ///< The sample's first token.
  int length;        ///< Of the sample.
  int first;         ///< Position. At least `length` if there is nothing here.
};

/// Cuts each sample into spans of `size` positions, with no table: sample s owns the slots from offsets[s] / size + s
/// up to the next sample's. That leaves at most one slot a sample empty.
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
  return {start, starts[sample + 1] - start, (slot - start / size - sample) * size};
}

inline int64_t slot_count(const op::Attention& op, int size) { return op.query.rows / size + op.samples(); }

/// Whether the query at one position of a sample sees the key at another.
BURNISH_DEVICE bool sees(int query, int key, int window) {
  return static_cast<unsigned>(query - key) < static_cast<unsigned>(window);
}

}  // namespace burnish::gpu
