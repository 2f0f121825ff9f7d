#include "nn/per_layer_embedding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "nn/image_rows.h"

namespace burnish {

PerLayerEmbedding::PerLayerEmbedding(Device& device, const BuildContext& context, Arena& table_arena)
    : table_(table_arena.push(context.model.dtype, context.model.decoder.vocabulary,
                              context.model.decoder.per_layer_columns())),
      d_table_(context.add_base(kSide, Role::Weight, table_)),
      table_scale_(context.model.rounded(std::sqrt(static_cast<float>(context.model.decoder.per_layer_width())))),
      projection_(context, std::array{context.model.decoder.projection_at({.path = paths::kPerLayerProjection})}),
      norm_(context, {.path = paths::kPerLayerNorm}, context.model.decoder.per_layer_width()),
      root_half_(device, 1 / std::numbers::sqrt2_v<float>, table_.columns),
      has_backward_work_(std::ranges::any_of(
          context.parameters.all(), [](const Parameter& parameter) { return static_cast<bool>(parameter.gradient); })) {
  // Dividing a norm's input by sqrt(D) is the same as multiplying its epsilon by D.
  norm_.norm.epsilon *= static_cast<float>(context.model.decoder.width);
}

PerLayerEmbedding::Saved PerLayerEmbedding::forward(const Pass& pass, const Tensor& embeddings, bool has_backward,
                                                    SideTensors& sides) const {
  Device& device = pass.device;
  device.place = {"per-layer embedding"};
  const Tensor vectors = sides[kSide].values = pass.push(table_.columns);
  const int64_t without_projection = device.arena().used();
  const Activations input = projection_.push_input(pass);
  device.run(op::Copy{embeddings, input.values});
  const op::HeadNorm norm{.input = pass.push(table_.columns),
                          .head_size = norm_.norm.gain.columns,
                          .epsilon = norm_.norm.epsilon,
                          .gain = norm_.norm.gain,
                          .output = vectors};
  const Saved saved{projection_.forward(pass, input, norm.input), norm};
  device.run(norm);
  if (!has_backward || !(has_backward_work_ || pass.batch.images.wants_gradient))
    device.arena().rewind(without_projection);

  const Arena::Scope scope(device.arena());
  const Tensor looked_up = pass.push(table_.columns);
  device.run(op::GatherRows{table_, pass.batch.tokens, table_scale_, looked_up});
  device.run(op::Add{looked_up, vectors});
  root_half_.apply(device, vectors, vectors);
  return saved;
}

void PerLayerEmbedding::backward(const Pass& pass, const Saved& saved, const Tensor& d_embeddings) const {
  if (!has_backward_work_ && !pass.batch.images.wants_gradient) return;
  Device& device = pass.device;
  device.place = {"per-layer embedding"};
  const Tensor& d_vectors = saved.norm.output;
  root_half_.apply(device, d_vectors, d_vectors);
  if (d_table_) {
    const Arena::Scope scope(device.arena());
    Tensor d_rows = d_vectors;
    if (pass.batch.images) {  // Placeholders take the padding token's row, which transformers never trains.
      d_rows = pass.push(d_vectors.columns);
      device.run(op::Copy{d_vectors, d_rows});
      clear_placeholders(pass, d_rows);
    }
    device.run(op::ScatterRows{d_rows, pass.batch.tokens, table_scale_, d_table_});
  }
  norm_.add_gradient(device, saved.norm.input, d_vectors);
  device.run(op::HeadNormBackward{saved.norm, d_vectors, d_vectors});
  const Arena::Scope scope(device.arena());
  const Tensor d_input = pass.push(d_embeddings.columns);
  projection_.backward(pass, saved.projection, {d_vectors, pass.push(projection_.ranks())}, d_input);
  device.run(op::Add{d_input, d_embeddings});
}

}  // namespace burnish
