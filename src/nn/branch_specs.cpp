#include "nn/branch_specs.h"

#include <numeric>

namespace burnish {
namespace {

/// The matrices that read a branch's input: one for each of `outputs`, or a single one for them all.
std::vector<Projection> stacked(int layer, const std::vector<Path>& modules, std::vector<int64_t> outputs,
                                int64_t inputs, bool has_bias) {
  if (modules.size() == 1) outputs = {std::reduce(outputs.begin(), outputs.end())};
  std::vector<Projection> projections;
  projections.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    projections.push_back({{layer, modules.at(i)}, outputs[i], inputs, has_bias});
  return projections;
}

std::vector<Projection> latent_projections(const AttentionSpec& spec, const LatentSpec& latent, int layer,
                                           int64_t stream_width) {
  return {{{layer, latent.query_down}, latent.query_rank, stream_width},
          {{layer, latent.key_down}, latent.key_rank + latent.rotated, stream_width},
          {{layer, latent.query_up}, spec.query_width(), latent.query_rank},
          {{layer, latent.key_up}, spec.key_heads * (2 * spec.head_size - latent.rotated), latent.key_rank}};
}

}  // namespace

std::vector<Projection> AttentionSpec::projections(int layer, int64_t stream_width) const {
  std::vector<int64_t> outputs = {(is_gated ? 2 : 1) * query_width()};
  if (makes_keys()) outputs.insert(outputs.end(), keys_are_values ? 1 : 2, key_width());
  std::vector<Projection> all = latent ? latent_projections(*this, *latent, layer, stream_width)
                                       : stacked(layer, qkv, outputs, stream_width, qkv_bias);
  all.push_back({{layer, output}, stream_width, query_width(), output_bias});
  return all;
}

std::vector<Projection> DeltaNetSpec::projections(int layer, int64_t stream_width) const {
  std::vector<Projection> all = stacked(layer, {qkv, gate, strength, decay},
                                        {qkv_width(), value_width(), value_heads, value_heads}, stream_width, false);
  all.push_back({{layer, output}, stream_width, value_width()});
  return all;
}

std::vector<Projection> ConvolutionSpec::projections(int layer, int64_t stream_width) const {
  return {{{layer, input}, 3 * stream_width, stream_width}, {{layer, output}, stream_width, stream_width}};
}

std::vector<Projection> MlpSpec::projections(int layer, int64_t stream_width) const {
  std::vector<Projection> all = stacked(layer, gate_up, {width, width}, stream_width, bias);
  all.push_back({{layer, down}, stream_width, width, bias});
  return all;
}

std::vector<Projection> ExpertsSpec::projections(int layer, int64_t stream_width) const {
  const auto of_each = [&](Path path, int64_t outputs, int64_t inputs) {
    return Projection{{layer, path}, outputs, inputs, bias, false, count, inputs_first};
  };
  std::vector<Projection> all = {
      {.site = {layer, router}, .outputs = count, .inputs = stream_width, .has_bias = bias, .is_router = true},
      of_each(gate_up, 2 * width, stream_width),
      of_each(down, stream_width, width)};
  if (!shared) return all;
  for (const Projection& projection : shared->mlp.projections(layer, stream_width)) all.push_back(projection);
  if (shared->gate) all.push_back({{layer, shared->gate}, 1, stream_width});
  return all;
}

std::vector<Projection> PerLayerInputSpec::projections(int layer, int64_t stream_width) const {
  return {{{layer, gate}, width, stream_width}, {{layer, output}, stream_width, width}};
}

}  // namespace burnish
