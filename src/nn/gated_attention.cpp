#include "nn/gated_attention.h"

namespace burnish {
namespace {

Rearrangement::Sources with_gates_last(const AttentionSpec& spec) {
  Rearrangement::Sources sources;
  for (int64_t head = 0; head < spec.query_heads; ++head) sources.append(2 * head * spec.head_size, spec.head_size);
  sources.append(2 * spec.query_width(), 2 * spec.key_width());
  for (int64_t head = 0; head < spec.query_heads; ++head)
    sources.append((2 * head + 1) * spec.head_size, spec.head_size);
  return sources;
}

}  // namespace

GatedAttention::GatedAttention(const BuildContext& context, int layer, const AttentionSpec& spec)
    : qkv_width_(spec.query_width() + 2 * spec.key_width()),
      gates_last_(context.arena, qkv_width_ + spec.query_width(), with_gates_last(spec)),
      attention_(context, layer, spec) {}

GatedAttention::Saved GatedAttention::forward(const Pass& pass, const Tensor& expanded, const Tensor& output) const {
  const Tensor sorted = gates_last_.forward(pass.device, expanded);
  // Once it has been sorted, `expanded` is free to hold the heads' outputs.
  const op::Glu gate{.gate = sorted.slice_columns(qkv_width_, output.columns),
                     .up = expanded.slice_columns(0, output.columns),
                     .activation = op::Activation::Sigmoid,
                     .output = output};
  const Attention::Saved attention = attention_.forward(pass, sorted.slice_columns(0, qkv_width_), gate.up);
  pass.device.run(gate);
  return {attention, gate};
}

void GatedAttention::backward(const Pass& pass, const Saved& saved, const Tensor& d_output,
                              const Tensor& d_expanded) const {
  const Tensor d_sorted = pass.push(d_expanded.columns);
  const Tensor d_heads = d_expanded.slice_columns(0, d_output.columns);
  pass.device.run(op::GluBackward{saved.gate, d_output, d_sorted.slice_columns(qkv_width_, d_output.columns), d_heads});
  attention_.backward(pass, saved.attention, d_heads, d_sorted.slice_columns(0, qkv_width_));
  gates_last_.backward(pass.device, d_sorted, d_expanded);
}

}  // namespace burnish
