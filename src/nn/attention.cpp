#include "nn/attention.h"

namespace burnish {

Attention::Attention(const BuildContext& context, int layer, const AttentionSpec& spec)
    : spec_(spec), cache_{layer, spec.output}, rotations_(context.rotations[spec.rope]) {
  if (spec.qk_norm != QkNorm::None) {
    const bool is_whole = spec.qk_norm == QkNorm::AllHeads;
    query_norm_ = Norm(context, {layer, spec.query_norm}, is_whole ? spec.query_width() : spec.head_size);
    key_norm_ = Norm(context, {layer, spec.key_norm}, is_whole ? spec.key_width() : spec.head_size);
  }
  if (spec.sinks) {
    sinks_ = context.arena.push(DType::F32, 1, spec.query_heads);
    d_sinks_ = context.add_base({layer, spec.sinks}, Role::Weight, sinks_);
  }
}

void Attention::add_state(const StateContext& context) const {
  context.state.tensors[cache_] = context.arena.push(context.dtype, context.longest_sample, 2 * spec_.key_width());
}

/// One op serves all the heads, unless the queries have a table of their own.
std::vector<Attention::RopePart> Attention::rope_parts(const Pass& pass, const Tensor& input,
                                                       const Tensor& output) const {
  const bool has_norms = spec_.qk_norm == QkNorm::EachHead;
  const auto part = [&](int64_t first, int64_t columns, const Tensor& table) {
    return RopePart{{.input = input.slice_columns(first, columns),
                     .positions = pass.batch.positions,
                     .rotations = table,
                     .query_heads = first == 0 ? spec_.query_heads : 0,
                     .query_norm = has_norms ? query_norm_.norm : op::RmsNorm{},
                     .key_norm = has_norms ? key_norm_.norm : op::RmsNorm{},
                     .output = output.slice_columns(first, columns),
                     .unrotated = spec_.head_size - table.columns},
                    first};
  };
  if (!rotations_.queries) return {part(0, input.columns, rotations_.keys)};
  return {part(0, spec_.query_width(), rotations_.queries),
          part(spec_.query_width(), spec_.key_width(), rotations_.keys)};
}

Attention::Saved Attention::forward(const Pass& pass, const Tensor& qkv, const Tensor& output) const {
  const Tensor query_key = query_key_in(qkv);
  // A norm's backward needs its input; a rotation's does not, so it can work in place.
  const Tensor rotated = spec_.qk_norm == QkNorm::None ? query_key : pass.push(query_key.columns);
  const op::Attention attention{.query = queries_in(rotated),
                                .key = keys_in(rotated),
                                .value = values_in(qkv),
                                .offsets = pass.batch.offsets,
                                .head_size = spec_.head_size,
                                .window = spec_.window,
                                .scale = spec_.scale,
                                .output = output,
                                .log_sum_exp = pass.device.arena().push(DType::F32, spec_.query_heads, qkv.rows),
                                .sinks = sinks_};
  const bool has_whole_norms = spec_.qk_norm == QkNorm::AllHeads;
  if (has_whole_norms) {
    pass.device.run(op::AddNorm{.input = queries_in(qkv), .norm = query_norm_.norm, .output = attention.query});
    pass.device.run(op::AddNorm{.input = keys_in(qkv), .norm = key_norm_.norm, .output = attention.key});
  }
  for (const RopePart& part : rope_parts(pass, has_whole_norms ? rotated : query_key, rotated))
    pass.device.run(part.op);
  pass.state != nullptr ? attend_with_cache(pass, attention) : pass.device.run(attention);
  return {query_key, attention};
}

void Attention::attend_with_cache(const Pass& pass, const op::Attention& attention) const {
  const int64_t earlier = pass.state->tokens;
  const int64_t added = attention.query.rows;
  const Tensor rows = pass.state->tensors.at(cache_).slice_rows(0, earlier + added);
  const op::CachedAttention cached{.query = attention.query,
                                   .key = rows.slice_columns(0, spec_.key_width()),
                                   .value = rows.slice_columns(spec_.key_width(), spec_.key_width()),
                                   .head_size = attention.head_size,
                                   .window = attention.window,
                                   .scale = attention.scale,
                                   .output = attention.output,
                                   .sinks = attention.sinks};
  pass.device.run(op::Copy{attention.key, cached.key.slice_rows(earlier, added)});
  pass.device.run(op::Copy{attention.value, cached.value.slice_rows(earlier, added)});
  pass.device.run(earlier == 0 ? Op(attention) : Op(cached));  // The first is far faster for a long prompt.
}

void Attention::backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_qkv) const {
  const Tensor d_query = queries_in(d_qkv);
  const Tensor d_key = keys_in(d_qkv);
  pass.device.run(op::AttentionBackward{.forward = saved.attention,
                                        .d_output = d_output,
                                        .d_query = d_query,
                                        .d_key = d_key,
                                        .d_value = values_in(d_qkv),
                                        .d_sinks = d_sinks_,
                                        .longest_sample = pass.batch.longest_sample,
                                        .kept_scores = pass.kept_scores});
  if (spec_.qk_norm == QkNorm::EachHead && (query_norm_.d_gain || key_norm_.d_gain))
    add_head_gain_gradients(pass, saved.query_key, query_key_in(d_qkv));
  for (const RopePart& part : rope_parts(pass, saved.query_key, saved.query_key))
    pass.device.run(op::RopeBackward{part.op, part.of(d_qkv)});
  if (spec_.qk_norm != QkNorm::AllHeads) return;
  query_norm_.backward(pass.device, {.input = queries_in(saved.query_key), .d_output = d_query, .d_input = d_query});
  key_norm_.backward(pass.device, {.input = keys_in(saved.query_key), .d_output = d_key, .d_input = d_key});
}

/// They need the gradient between the rotation and the norm, which the fused op never writes.
void Attention::add_head_gain_gradients(const Pass& pass, const Tensor& query_key, const Tensor& d_rotated) const {
  const Arena::Scope scope(pass.device.arena());
  const Tensor d_normed = pass.push(d_rotated.columns);
  pass.device.run(op::Copy{d_rotated, d_normed});
  for (RopePart part : rope_parts(pass, query_key, query_key)) {
    part.op.query_norm = part.op.key_norm = {};
    pass.device.run(op::RopeBackward{part.op, part.of(d_normed)});
  }
  query_norm_.add_gradient(pass.device, queries_in(query_key), queries_in(d_normed));
  key_norm_.add_gradient(pass.device, keys_in(query_key), keys_in(d_normed));
}

}  // namespace burnish
