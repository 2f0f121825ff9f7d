// What the attention kernels share. Backward runs in two sweeps, one for d_query and one for d_key and d_value, so that
// every result has one writer and no sum depends on timing. See also kept_scores.h.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/lookahead.h"

namespace burnish::gpu {

/// Larger heads than this are wide. They have kernels of their own, or are taken in two halves.
inline constexpr int kHalfHead = kMaxHeadSize / 2;

inline bool is_wide(const op::Attention& op) { return op.head_size > kHalfHead; }

/// Calls action<padded size>() for a head, or half of a wide one, in an op that has_tiled_shape.
template <typename Action>
void with_head_size(const op::Attention& op, Action action) {
  if (op.head_size <= 64) return action.template operator()<64>();
  if (op.head_size <= 128) return action.template operator()<128>();
  action.template operator()<kHalfHead>();
}

/// Writes rowsum(d_output * output) to the start of the workspace, and returns it as fp32 [query heads, tokens]. It
/// also adds to the sinks' gradient.
Tensor output_dots(const Call& call, const op::AttentionBackward& op);

void plain_attention(const Call& call, const op::Attention& op);
void plain_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);
void tiled_attention(const Call& call, const op::Attention& op);
void tiled_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);
void wide_attention(const Call& call, const op::Attention& op);
void wide_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots);

inline int64_t slot_count(const op::Attention& op, int size) { return slot_count(op.query.rows, op.offsets, size); }

/// A head's sink, or minus infinity.
BURNISH_DEVICE float sink_of(const op::Attention& op, int head) {
  return op.sinks.data != nullptr ? *at<float>(op.sinks, 0, head) : -INFINITY;
}

/// Where a running softmax starts: the sink, as an unscaled score. It stays finite even when scaled, for rows that have
/// seen no key yet.
BURNISH_DEVICE float first_score(const op::Attention& op, int head) {
  return fmaxf(sink_of(op, head) / op.scale, -1e30F);
}

}  // namespace burnish::gpu
