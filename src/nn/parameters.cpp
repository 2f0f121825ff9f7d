#include "nn/parameters.h"

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {

Parameters::Parameters(Arena& arena, int64_t trainable_count)
    : values_(arena.push(DType::F32, 1, trainable_count)), gradients_(arena.push(DType::F32, 1, trainable_count)) {}

void Parameters::add_frozen(Site site, Role role, const Tensor& value) { parameters_.push_back({site, role, value}); }

Parameter Parameters::add_trainable(Site site, Role role, int64_t rows, int64_t columns, const Tensor& working) {
  const auto take = [&](const Tensor& flat) {
    return flat.slice_columns(taken_, rows * columns).reshape(rows, columns);
  };
  parameters_.push_back({site, role, take(values_), take(gradients_), working});
  taken_ += rows * columns;
  return parameters_.back();
}

ProjectionShape projection_shape(const DecoderSpec& decoder, Site site) {
  const LayerSpec& layer = decoder.layers.at(site.layer);
  const AttentionSpec& attention = layer.attention;
  switch (site.part) {
    case Part::Query:
      return {attention.query_heads * attention.head_size, decoder.width};
    case Part::Key:
    case Part::Value:
      return {attention.key_heads * attention.head_size, decoder.width};
    case Part::Output:
      return {decoder.width, attention.query_heads * attention.head_size};
    case Part::Gate:
    case Part::Up:
      return {layer.mlp.width, decoder.width};
    case Part::Down:
      return {decoder.width, layer.mlp.width};
    default:
      fail("part {} of layer {} is not a projection", static_cast<int>(site.part), site.layer);
  }
}

int64_t trainable_count(const ModelSpec& model) {
  int64_t count = 0;
  for (const AdapterSpec& adapter : model.adapters) {
    const auto [outputs, inputs] = projection_shape(model.decoder, adapter.site);
    count += adapter.rank * (outputs + inputs);
  }
  if (model.trained.empty()) return count;
  for (const Parameter& parameter : list_parameters({.decoder = model.decoder})) {
    if (model.trained.contains({parameter.site, parameter.role})) count += parameter.value.size();
  }
  return count;
}

}  // namespace burnish
