#include "nn/latent_attention.h"

namespace burnish {
namespace {

/// Scores do not change if queries and keys are reordered alike, so both take the order that op::Rope turns.
Rearrangement::Sources heads_in_wide(const AttentionSpec& spec, const LatentSpec& latent) {
  Rearrangement::Sources sources;
  const int64_t unrotated = spec.head_size - latent.rotated;
  const auto append_head = [&](int64_t first_rotated, int64_t first_unrotated) {
    const int64_t half = latent.rotated / 2;
    const int64_t step = latent.adjacent_pairs ? 2 : 1;
    sources.append(first_rotated, half, step);
    sources.append(first_rotated + (latent.adjacent_pairs ? 1 : half), half, step);
    sources.append(first_unrotated, unrotated);
  };
  const auto key_of = [&](int64_t head) { return spec.query_width() + head * (unrotated + spec.head_size); };
  for (int64_t head = 0; head < spec.query_heads; ++head)
    append_head(head * spec.head_size + unrotated, head * spec.head_size);
  for (int64_t head = 0; head < spec.key_heads; ++head) append_head(key_of(spec.key_heads), key_of(head));
  for (int64_t head = 0; head < spec.key_heads; ++head) sources.append(key_of(head) + unrotated, spec.head_size);
  return sources;
}

}  // namespace

LatentAttention::Expansion::Expansion(const BuildContext& context, Site norm_site, float epsilon,
                                      const Projection& projection, int64_t inputs_before, int64_t outputs_before)
    : first_input(inputs_before),
      first_output(outputs_before),
      norm(context, norm_site, projection.inputs),
      up(context, {&projection, 1}) {
  norm.norm.epsilon = epsilon;
}

Linear::Saved LatentAttention::Expansion::forward(const Pass& pass, const Tensor& narrow, const Tensor& wide) const {
  const Activations normed = up.push_input(pass);
  pass.device.run(
      op::AddNorm{.input = narrow.slice_columns(first_input, up.inputs()), .norm = norm.norm, .output = normed.values});
  return up.forward(pass, normed, wide.slice_columns(first_output, up.outputs()));
}

void LatentAttention::Expansion::backward(const Pass& pass, const Linear::Saved& saved, const Tensor& narrow,
                                          const Tensor& d_wide, const Tensor& d_narrow) const {
  const Tensor d_input = d_narrow.slice_columns(first_input, up.inputs());
  up.backward(pass, saved, {d_wide.slice_columns(first_output, up.outputs()), pass.push(up.ranks())}, d_input);
  norm.backward(pass.device,
                {.input = narrow.slice_columns(first_input, up.inputs()), .d_output = d_input, .d_input = d_input});
}

LatentAttention::LatentAttention(const BuildContext& context, int layer, const AttentionSpec& spec,
                                 const LatentSpec& latent, std::span<const Projection> projections)
    : rotated_(latent.rotated),
      wide_columns_(projections[0].outputs + projections[1].outputs + latent.rotated),
      query_(context, {layer, latent.query_norm}, latent.norm_epsilon, projections[0], 0, 0),
      key_(context, {layer, latent.key_norm}, latent.norm_epsilon, projections[1], latent.query_rank,
           spec.query_width()),
      to_heads_(context.arena, wide_columns_, heads_in_wide(spec, latent)),
      attention_(context, layer, spec) {}

void LatentAttention::finish_loading(Device& device) const {
  query_.up.finish_loading(device);
  key_.up.finish_loading(device);
  to_heads_.upload(device);
}

void LatentAttention::stage_adapters(Device& device, bool starts_magnitudes) const {
  query_.up.stage_adapters(device, starts_magnitudes);
  key_.up.stage_adapters(device, starts_magnitudes);
}

LatentAttention::Saved LatentAttention::forward(const Pass& pass, const Tensor& narrow, const Tensor& output) const {
  const Tensor wide = pass.push(wide_columns_);
  Saved saved{narrow, query_.forward(pass, narrow, wide), key_.forward(pass, narrow, wide)};
  pass.device.run(op::Copy{rotated_key_in(narrow), rotated_key_in(wide)});
  saved.attention = attention_.forward(pass, to_heads_.forward(pass.device, wide), output);
  return saved;
}

void LatentAttention::backward(const Pass& pass, const Saved& saved, const Tensor& d_output,
                               const Tensor& d_narrow) const {
  const Tensor d_wide = pass.push(wide_columns_);
  {
    const Arena::Scope scope(pass.device.arena());
    const Tensor d_heads = pass.push(3 * d_output.columns);
    attention_.backward(pass, saved.attention, d_output, d_heads);
    to_heads_.backward(pass.device, d_heads, d_wide);
  }
  query_.backward(pass, saved.query, saved.narrow, d_wide, d_narrow);
  key_.backward(pass, saved.key, saved.narrow, d_wide, d_narrow);
  pass.device.run(op::Copy{rotated_key_in(d_wide), rotated_key_in(d_narrow)});
}

}  // namespace burnish
