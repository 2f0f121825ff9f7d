#include "nn/attention.h"

#include <cmath>

namespace burnish {

Attention::Attention(const BuildContext& context, int layer, const Tensor& rotations)
    : layer_(layer), spec_(context.model.decoder.layers[layer].attention), rotations_(rotations) {
  if (spec_.qk_norm) {
    query_norm_ = Norm(context, {layer, Part::QueryNorm}, spec_.head_size);
    key_norm_ = Norm(context, {layer, Part::KeyNorm}, spec_.head_size);
  }
  if (spec_.sinks) {
    sinks_ = context.arena.push(DType::F32, 1, spec_.query_heads);
    d_sinks_ = context.add_base({layer, Part::Sinks}, Role::Weight, sinks_);
  }
}

Attention::Saved Attention::forward(const Pass& pass, const Tensor& qkv, const Tensor& output) const {
  const Tensor query_key = qkv.slice_columns(0, query_width() + key_width());
  // A norm's backward needs its input; a rotation's does not, so it can work in place.
  const Tensor rotated = spec_.qk_norm ? pass.push(query_key.columns) : query_key;
  const Saved saved{.rope = {.input = query_key,
                             .positions = pass.batch.positions,
                             .rotations = rotations_,
                             .query_heads = spec_.query_heads,
                             .query_norm = query_norm_.norm,
                             .key_norm = key_norm_.norm,
                             .output = rotated,
                             .unrotated = spec_.head_size - rotations_.columns},
                    .attention = {.query = rotated.slice_columns(0, query_width()),
                                  .key = rotated.slice_columns(query_width(), key_width()),
                                  .value = qkv.slice_columns(query_key.columns, key_width()),
                                  .offsets = pass.batch.offsets,
                                  .head_size = spec_.head_size,
                                  .window = spec_.window,
                                  .scale = spec_.scale,
                                  .output = output,
                                  .log_sum_exp = pass.device.arena().push(DType::F32, spec_.query_heads, qkv.rows),
                                  .sinks = sinks_}};
  pass.device.run(saved.rope);
  pass.cache != nullptr ? attend_with_cache(pass, saved.attention) : pass.device.run(saved.attention);
  return saved;
}

void Attention::attend_with_cache(const Pass& pass, const op::Attention& attention) const {
  const int64_t earlier = pass.cache->tokens;
  const int64_t added = attention.query.rows;
  const Tensor rows = pass.cache->layers[layer_].slice_rows(0, earlier + added);
  const op::CachedAttention cached{.query = attention.query,
                                   .key = rows.slice_columns(0, key_width()),
                                   .value = rows.slice_columns(key_width(), key_width()),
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
  pass.device.run(op::AttentionBackward{.forward = saved.attention,
                                        .d_output = d_output,
                                        .d_query = d_qkv.slice_columns(0, query_width()),
                                        .d_key = d_qkv.slice_columns(query_width(), key_width()),
                                        .d_value = d_qkv.slice_columns(query_width() + key_width(), key_width()),
                                        .d_sinks = d_sinks_,
                                        .longest_sample = pass.batch.longest_sample,
                                        .kept_scores = pass.kept_scores});
  const Tensor d_rotated = d_qkv.slice_columns(0, query_width() + key_width());
  if (query_norm_.d_gain || key_norm_.d_gain) add_gain_gradients(pass, saved.rope, d_rotated);
  pass.device.run(op::RopeBackward{saved.rope, d_rotated});
}

/// They need the gradient between the rotation and the norm, which the fused op never writes.
void Attention::add_gain_gradients(const Pass& pass, const op::Rope& rope, const Tensor& d_rotated) const {
  const Arena::Scope scope(pass.device.arena());
  const Tensor d_normed = pass.push(d_rotated.columns);
  op::RopeBackward rotation{rope, d_normed};
  rotation.forward.query_norm = rotation.forward.key_norm = {};
  pass.device.run(op::Copy{d_rotated, d_normed});
  pass.device.run(rotation);
  query_norm_.add_gradient(pass.device, rope.input.slice_columns(0, query_width()),
                           d_normed.slice_columns(0, query_width()));
  key_norm_.add_gradient(pass.device, rope.input.slice_columns(query_width(), key_width()),
                         d_normed.slice_columns(query_width(), key_width()));
}

Tensor push_rotations(Device& device, const RopeSpec& rope, int64_t length) {
  const int64_t half = std::ssize(rope.inverse_frequencies);
  const int64_t rows = length > rope.longest_short ? rope.longest_short + length : length;
  std::vector<float> table(rows * 2 * half);
  for (int64_t row = 0; row < rows; ++row) {
    const bool is_long = row >= rope.longest_short;
    const auto position = static_cast<float>(is_long ? row - rope.longest_short : row);
    for (int64_t i = 0; i < half; ++i) {
      // The angle is rounded to fp32, as it was when the models were trained.
      const float angle = position * (is_long ? rope.long_frequencies : rope.inverse_frequencies)[i];
      table[row * 2 * half + i] = rope.scale * std::cos(angle);
      table[row * 2 * half + half + i] = rope.scale * std::sin(angle);
    }
  }
  const Tensor rotations = device.arena().push(DType::F32, rows, 2 * half);
  device.write(table, rotations);
  return rotations;
}

}  // namespace burnish
