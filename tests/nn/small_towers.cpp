#include "nn/small_towers.h"

#include <fmt/format.h>

#include "check/random_images.h"

namespace burnish {
namespace {

using Kind = Path::Kind;
using namespace tower;

constexpr int64_t kWidth = 16;
constexpr int64_t kDecoderWidth = 32;

/// The modules below one name.
struct Names {
  std::string prefix;

  Path path(std::string_view name, Kind kind = Kind::Matrix) const {
    return Path::of_tower(fmt::format("{}.{}", prefix, name), kind);
  }
  tower::Norm layer_norm(std::string_view name) const { return {path(name, Kind::PlainNorm), true, 1e-3F}; }
  tower::Norm rms_norm(std::string_view name) const { return {path(name, Kind::PlainNorm), false, 1e-3F}; }

  Linears linears(std::initializer_list<std::string_view> names, int64_t outputs, bool has_bias = true) const {
    Linears step{.has_bias = has_bias};
    for (const std::string_view name : names) step.parts.push_back({path(name), outputs});
    return step;
  }
  Linears clamped(std::initializer_list<std::string_view> names, int64_t outputs) const {
    Linears step = linears(names, outputs, false);
    for (Linears::Part& part : step.parts) {
      for (size_t i = 0; i < part.bounds.size(); ++i)
        part.bounds[i] = Path::of_tower(fmt::format("{}.bound{}", part.path.name(), i), Kind::Buffer);
    }
    return step;
  }
};

/// Layers with LayerNorms and biases, as SigLIP's and Qwen's.
std::vector<Chain> biased_layers(int count, const tower::Attention& attention) {
  std::vector<Chain> blocks;
  for (int layer = 0; layer < count; ++layer) {
    const Names in{fmt::format("layer{}", layer)};
    blocks.push_back({in.layer_norm("norm1"), in.linears({"qkv"}, 3 * attention.heads * attention.head_size), attention,
                      in.linears({"o"}, kWidth)});
    blocks.push_back({in.layer_norm("norm2"), in.linears({"fc1"}, 24), Gelu{}, in.linears({"fc2"}, kWidth)});
  }
  return blocks;
}

ModelSpec two_layers(DType dtype, int64_t first_window) {
  const AttentionSpec full{.query_heads = 2, .key_heads = 1, .head_size = 16, .scale = 0.25F};
  AttentionSpec first = full;
  first.window = first_window;
  ModelSpec model{
      .decoder = {.vocabulary = 23,
                  .width = kDecoderWidth,
                  .embedding_scale = 2,
                  .norm_epsilon = 1e-3F,
                  .ropes = {{.inverse_frequencies = {1, 0.7F, 0.5F, 0.3F, 0.2F, 0.1F, 0.05F, 0.02F}}},
                  .layers = {pre_norm_layer(first, MlpSpec{.width = 32}), pre_norm_layer(full, MlpSpec{.width = 32})}},
      .dtype = dtype};
  for (const Site site : model.decoder.projection_sites()) model.adapters.push_back({site, 4, 1});
  return model;
}

ModelSpec with_tower(ModelSpec model, TowerSpec tower) {
  for (const Projection& projection : tower.projections()) model.adapters.push_back({projection.site, 2, 1});
  std::ranges::sort(model.adapters, {}, &AdapterSpec::site);
  model.decoder.tower = std::move(tower);
  return model;
}

}  // namespace

ModelSpec qwen_like_model(DType dtype) {
  const Names top{"visual"};
  const auto merger = [](const Names& in, bool norm_first) {
    Chain chain{in.layer_norm("norm"), Join{}, in.linears({"fc1"}, 48), Gelu{true}, in.linears({"fc2"}, kDecoderWidth)};
    if (!norm_first) std::swap(chain[0], chain[1]);
    return chain;
  };
  const tower::Attention attention{2, 2, 24, 0.2F, tower::Attention::Rope::RowsThenColumns, 100};
  return with_tower(
      two_layers(dtype, op::kNoWindow),
      {.patches = {.side = 2, .merged = 2, .frames = 2},
       .stem = {Matrix{top.path("patch"), kWidth, true}, Positions{top.path("places"), Positions::Table::Stretched, 3}},
       .blocks = biased_layers(2, attention),
       .projector = merger({"merger"}, true),
       .taps = {{1, merger({"tap"}, false)}},
       .axes = {0, 1, 2, 0, 1, 2, 0, 0}});
}

ModelSpec siglip_like_model(DType dtype) {
  const Names top{"visual"};
  return with_tower(
      two_layers(dtype, 3),
      {.patches = {.side = 2, .merged = 2},
       .stem = {Matrix{top.path("patch"), kWidth, true}, Positions{top.path("places"), Positions::Table::Stretched, 4}},
       .blocks = biased_layers(1, {2, 2, 24, 0.2F}),
       .projector = {top.layer_norm("norm"), Pool{}, top.rms_norm("last_norm"),
                     Matrix{.path = top.path("projection"), .outputs = kDecoderWidth, .inputs_first = true}},
       .two_way = TowerSpec::TwoWay::AllLayers});
}

ModelSpec gemma4_like_model(DType dtype) {
  const Names in{"visual"};
  const tower::Attention attention{.heads = 2,
                                   .key_heads = 2,
                                   .head_size = 16,
                                   .scale = 0.25F,
                                   .rope = tower::Attention::Rope::HalfForEachAxis,
                                   .theta = 100,
                                   .query_norm = in.path("q_norm", Kind::PlainNorm),
                                   .key_norm = in.path("k_norm", Kind::PlainNorm),
                                   .norm_epsilon = 1e-3F};
  return with_tower(
      sharing_model(dtype),
      {.patches = {.side = 4, .merged = 2, .channels_last = true},
       .stem = {in.linears({"patch"}, kWidth, false), Positions{in.path("places"), Positions::Table::AxisByAxis, 64}},
       .blocks = {{in.rms_norm("norm1"), in.clamped({"q", "k", "v"}, 32), attention, in.clamped({"o"}, kWidth),
                   in.rms_norm("norm2")},
                  {in.rms_norm("norm3"), in.clamped({"gate", "up"}, 24), tower::Glu{}, in.clamped({"down"}, kWidth),
                   in.rms_norm("norm4")}},
       .projector = {Pool{}, Standardize{4, in.path("shifts", Kind::Buffer), in.path("factors", Kind::Buffer)},
                     tower::Norm{.epsilon = 1e-3F}, in.linears({"projection"}, kDecoderWidth, false)},
       .two_way = TowerSpec::TwoWay::SlidingLayers,
       .stand_in = 1});
}

ModelSpec with_frozen_tower(ModelSpec model) {
  std::erase_if(model.adapters, [](const AdapterSpec& adapter) { return adapter.site.is_of_tower(); });
  return model;
}

OwnedImages images_for(const ModelSpec& model, std::vector<PlacedImage> images) {
  return {std::move(images), std::make_shared<RandomImages>(model.decoder.tower.value().patches.token_side())};
}

}  // namespace burnish
