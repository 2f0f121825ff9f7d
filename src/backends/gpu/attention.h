// What the attention kernels share. Backward runs in two sweeps, one for d_query and one for d_key and d_value, so that
// every result has one writer and no sum depends on timing. See also kept_scores.h.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/spans.h"

namespace burnish::gpu {

/// Calls action<padded head size>() for an op that has_tiled_shape.
template <typename Action>
void with_head_size(const op::Attention& op, Action action) {
  if (op.head_size <= 64) return action.template operator()<64>();
  if (op.head_size <= 128) return action.template operator()<128>();
  action.template operator()<256>();
}

/// Writes rowsum(d_output * output) to the start of the workspace, and returns it as fp32 [query heads, tokens]. It
/// also adds to the sinks' gradient.
Tensor output_dots(const Call& call, const op::AttentionBackward& op);

void plain_attention(const Call& call, const op::Attention& op);
void plain_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);
void tiled_attention(const Call& call, const op::Attention& op);
void tiled_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);

inline int64_t slot_count(const op::Attention& op, int size) { return slot_count(op.query.rows, op.offsets, size); }

/// A head's sink, or minus infinity.
BURNISH_DEVICE float sink_of(const op::Attention& op, int head) {
  return op.sinks.data != nullptr ? *at<float>(op.sinks, 0, head) : -INFINITY;
}

/// Whether the query at one position of a sample sees the key at another.
BURNISH_DEVICE bool sees(int query, int key, int window) {
  return static_cast<unsigned>(query - key) < static_cast<unsigned>(window);
}

}  // namespace burnish::gpu
