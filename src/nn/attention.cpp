#include "nn/attention.h"

namespace burnish {
namespace {

bool sees_whole_images(const DecoderSpec& decoder, const AttentionSpec& spec) {
  using enum TowerSpec::TwoWay;
  const TowerSpec::TwoWay layers = decoder.tower ? decoder.tower->two_way : NoLayers;
  return layers == AllLayers || (layers == SlidingLayers && spec.slides());
}

}  // namespace

Attention::Attention(const BuildContext& context, int layer, const AttentionSpec& spec)
    : spec_(spec),
      shared_{spec.makes_keys() ? layer : spec.keys_from, spec.output},
      cache_(layer, spec),
      rotations_(context.rotations[spec.rope]),
      epsilon_(context.model.decoder.norm_epsilon),
      sees_whole_images_(sees_whole_images(context.model.decoder, spec)) {
  if (spec.qk_norm != QkNorm::None) {
    const bool is_whole = spec.qk_norm == QkNorm::AllHeads;
    query_norm_ = Norm(context, {layer, spec.query_norm}, is_whole ? spec.query_width() : spec.head_size);
    if (spec.makes_keys())
      key_norm_ = Norm(context, {layer, spec.key_norm}, is_whole ? spec.key_width() : spec.head_size);
  }
  sinks_ = context.add_vector({layer, spec.sinks}, spec.query_heads);
}

void Attention::add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const {
  if (!spec_.shares_keys) return;
  SideTensor& side = sides[shared_] = {pass.push(2 * spec_.key_width())};
  if (!has_backward) return;
  side.gradient = pass.device.arena().push(DType::F32, side.values.rows, side.values.columns);
  pass.device.run(op::Zero{side.gradient});
}

/// One op serves all the heads, unless the queries have a table of their own.
std::vector<Attention::RopePart> Attention::rope_parts(const Pass& pass, const Tensor& input, const Tensor& output,
                                                       bool splits) const {
  const bool has_norms = spec_.qk_norm == QkNorm::EachHead;
  const auto part = [&](int64_t first, int64_t columns, const Tensor& rotations) {
    return RopePart{{.input = input.slice_columns(first, columns),
                     .positions = pass.batch.positions,
                     .rotations = rotations,
                     .query_heads = first == 0 ? spec_.query_heads : 0,
                     .query_norm = has_norms ? query_norm_.norm : op::RmsNorm{},
                     .key_norm = has_norms ? (key_norm_ ? key_norm_ : query_norm_).norm : op::RmsNorm{},
                     .output = output.slice_columns(first, columns),
                     .unrotated = spec_.head_size - rotations.columns},
                    first};
  };
  const Tensor& table = pass.batch.images.rotations ? pass.batch.images.rotations : rotations_.keys;
  if (!rotations_.queries && !(splits && spec_.makes_keys())) return {part(0, input.columns, table)};
  return {part(0, spec_.query_width(), rotations_.queries ? rotations_.queries : table),
          part(spec_.query_width(), spec_.key_width(), table)};
}

Tensor Attention::rotate(const Pass& pass, const Tensor& query_key, const Tensor& value) const {
  // A norm's backward needs its input; a rotation's does not, so it can work in place.
  const Tensor rotated = spec_.qk_norm == QkNorm::None ? query_key : pass.push(query_key.columns);
  const bool has_whole_norms = spec_.qk_norm == QkNorm::AllHeads;
  if (has_whole_norms) {
    pass.device.run(
        op::AddNorm{.input = queries_in(query_key), .norm = query_norm_.norm, .output = queries_in(rotated)});
    pass.device.run(op::AddNorm{.input = keys_in(query_key), .norm = key_norm_.norm, .output = keys_in(rotated)});
  }
  std::vector<RopePart> parts = rope_parts(pass, has_whole_norms ? rotated : query_key, rotated);
  if (value) cache_.append_in(parts.back().op, pass, value);
  for (const RopePart& part : parts) pass.device.run(part.op);
  return rotated;
}

Attention::Saved Attention::forward(const Pass& pass, const Tensor& qkv, const Tensor& output) const {
  Saved saved{.query_key = query_key_in(qkv)};
  const bool rope_appends = pass.state != nullptr && spec_.makes_keys() && !spec_.value_norm &&
                            !spec_.keys_are_values && rotations_.keys.columns == spec_.head_size;
  const Tensor rotated = rotate(pass, saved.query_key, rope_appends ? values_in(qkv) : Tensor{});
  op::Attention& attention =
      saved.attention = {.query = queries_in(rotated),
                         .key = spec_.makes_keys() ? keys_in(rotated) : half_of(pass.side(shared_).values, 0),
                         .value = spec_.makes_keys() ? values_in(qkv) : half_of(pass.side(shared_).values, 1),
                         .offsets = pass.batch.offsets,
                         .head_size = spec_.head_size,
                         .window = spec_.window,
                         .scale = spec_.scale,
                         .output = output,
                         .log_sum_exp = pass.device.arena().push(DType::F32, spec_.query_heads, qkv.rows),
                         .sinks = sinks_.values,
                         .ahead = sees_whole_images_ ? pass.batch.images.ahead : Tensor{}};
  if (spec_.value_norm && spec_.makes_keys()) {
    saved.value_norm = {attention.value, spec_.head_size, epsilon_};
    attention.value = saved.value_norm.output = pass.push(spec_.key_width());
    pass.device.run(saved.value_norm);
  }
  if (spec_.shares_keys) {
    pass.device.run(op::Copy{attention.key, half_of(pass.side(shared_).values, 0)});
    pass.device.run(op::Copy{attention.value, half_of(pass.side(shared_).values, 1)});
  }
  if (pass.state != nullptr) {
    cache_.attend(pass, attention, rope_appends);
  } else {
    pass.device.run(attention);
  }
  return saved;
}

void Attention::backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_qkv) const {
  Device& device = pass.device;
  const Tensor d_shared = spec_.makes_keys() ? Tensor{} : pass.push(2 * spec_.key_width());
  const Tensor d_key = d_shared ? half_of(d_shared, 0) : keys_in(d_qkv);
  const Tensor d_value =
      d_shared ? half_of(d_shared, 1) : (spec_.keys_are_values ? pass.push(spec_.key_width()) : values_in(d_qkv));
  const DeviceInfo info = device.backend().info();
  // A short pass would only wait longer, since the keys still take a kernel.
  const bool turns_queries = info.fuses_neighbours && d_qkv.rows > info.short_pass_tokens && !trains_head_gains();
  const std::vector<RopePart> parts = rope_parts(pass, saved.query_key, saved.query_key, turns_queries);
  device.run(op::AttentionBackward{.forward = saved.attention,
                                   .d_output = d_output,
                                   .d_query = queries_in(d_qkv),
                                   .d_key = d_key,
                                   .d_value = d_value,
                                   .d_sinks = sinks_.gradient,
                                   .longest_sample = pass.batch.longest_sample,
                                   .kept_scores = pass.kept_scores,
                                   .rope = turns_queries ? parts.front().op : op::Rope{}});
  if (d_shared) device.run(op::Add{d_shared, pass.side(shared_).gradient});
  if (spec_.shares_keys) {
    device.run(op::Add{half_of(pass.side(shared_).gradient, 0), d_key});
    device.run(op::Add{half_of(pass.side(shared_).gradient, 1), d_value});
  }
  if (saved.value_norm.input) device.run(op::HeadNormBackward{saved.value_norm, d_value, d_value});
  rotate_backward(pass, std::span(parts).subspan(turns_queries ? 1 : 0), saved.query_key, query_key_in(d_qkv));
  if (spec_.keys_are_values && spec_.makes_keys()) device.run(op::Add{d_value, d_key});
}

void Attention::rotate_backward(const Pass& pass, std::span<const RopePart> parts, const Tensor& query_key,
                                const Tensor& gradient) const {
  if (trains_head_gains()) add_head_gain_gradients(pass, query_key, gradient);
  for (const RopePart& part : parts) pass.device.run(op::RopeBackward{part.op, part.of(gradient)});
  if (spec_.qk_norm != QkNorm::AllHeads) return;
  const Tensor d_query = queries_in(gradient);
  const Tensor d_key = keys_in(gradient);
  query_norm_.backward(pass.device, {.input = queries_in(query_key), .d_output = d_query, .d_input = d_query});
  key_norm_.backward(pass.device, {.input = keys_in(query_key), .d_output = d_key, .d_input = d_key});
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
