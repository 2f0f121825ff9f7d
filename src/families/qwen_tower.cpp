// The vision tower of Qwen3-VL and Qwen3.5. It takes images of any shape, and a merger joins each square of patches
// into a token. Qwen3-VL has further mergers on some inner layers, which it calls DeepStack.
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "families/tower_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

constexpr float kEpsilon = 1e-6F;

/// RoPE's pairs take turns among time, row and column, until the last two have had their shares.
std::vector<uint8_t> read_axes(const JsonField& text, std::array<int64_t, 3> shares, const RopeSpec& rope) {
  const JsonField settings = is_on(text["rope_scaling"]) ? text["rope_scaling"] : text["rope_parameters"];
  if (const JsonField section = settings["mrope_section"]) {
    const std::vector<JsonField> items = section.items();
    if (items.size() != shares.size()) section.reject("must hold three numbers; correct it");
    for (size_t axis = 0; axis < shares.size(); ++axis) shares[axis] = items[axis].integer_in(0, 1 << 16);
  }
  std::vector<uint8_t> axes(rope.inverse_frequencies.size());
  for (int64_t pair = 0; pair < std::ssize(axes); ++pair)
    axes[pair] = static_cast<uint8_t>(pair / 3 < shares[pair % 3] ? pair % 3 : 0);
  return axes;
}

/// DeepStack's mergers normalise after they join, and the last one before.
tower::Chain merger(const TowerModule& module, bool joins_first, int64_t joined_width, int64_t outputs) {
  tower::Chain chain = {module.layer_norm("norm", kEpsilon), tower::Join{},
                        module.linears({"linear_fc1"}, joined_width), tower::Gelu{.is_exact = true},
                        module.linears({"linear_fc2"}, outputs)};
  if (joins_first) std::swap(chain[0], chain[1]);
  return chain;
}

std::vector<int64_t> read_tapped_layers(const JsonField& field, int64_t depth, const DecoderSpec& decoder) {
  std::vector<int64_t> layers = {8, 16, 24};
  if (field) {
    layers.clear();
    for (const JsonField& item : field.items()) layers.push_back(item.integer_in(0, depth - 1));
  }
  if (std::ranges::adjacent_find(layers, std::greater_equal()) != layers.end() ||
      (!layers.empty() && layers.back() >= depth) || layers.size() > decoder.layers.size())
    field.reject("must list layers of the tower in rising order, and no more than the text model has; correct it");
  return layers;
}

TowerSpec read_tower(const JsonField& config, const DecoderSpec& decoder, bool has_deepstack) {
  const JsonField vision = vision_config_of(config);
  const int64_t width = read_width(vision["hidden_size"], 1152);
  const int64_t mlp_width = read_mlp_width(vision["intermediate_size"], 4304);
  const int64_t depth = read_layer_count(vision["depth"], 27);
  if (read_width(vision["out_hidden_size"], 3584) != decoder.width)
    vision["out_hidden_size"].reject(fmt::format("is not the text model's width of {}; correct it", decoder.width));
  const int64_t places = read_table_side(vision["num_position_embeddings"], 2304);
  const auto side = static_cast<int64_t>(std::sqrt(places));
  if (side * side != places) vision["num_position_embeddings"].reject("is not a square; correct it");
  tower::Attention attention = read_heads_across(vision["num_heads"], 16, width);
  add_axial_rope(vision, tower::Attention::Rope::RowsThenColumns, 1e4, attention);

  TowerSpec spec;
  const PatchSpec& patches = spec.patches = {.side = read_patch_side(vision["patch_size"], 16),
                                             .merged = read_merged_side(vision["spatial_merge_size"], 2),
                                             .frames = read_merged_side(vision["temporal_patch_size"], 2),
                                             .mean = {0, 0, 0},
                                             .deviation = {1, 1, 1}};
  const TowerModule root("visual");
  const Path convolution = root.path("patch_embed.proj");
  spec.stem = {tower::Matrix{.path = convolution, .outputs = width, .has_bias = true},
               tower::Positions{.path = root.path("pos_embed"), .side = side}};
  spec.stored_shapes[convolution] = {width, 3, patches.frames, patches.side, patches.side};
  for (int64_t index = 0; index < depth; ++index) {
    const TowerModule layer = root / "blocks" / index;
    spec.blocks.push_back({layer.layer_norm("norm1", kEpsilon), layer.linears({"attn.qkv"}, 3 * width), attention,
                           layer.linears({"attn.proj"}, width)});
    spec.blocks.push_back({layer.layer_norm("norm2", kEpsilon), layer.linears({"mlp.linear_fc1"}, mlp_width),
                           read_gelu(vision["hidden_act"]), layer.linears({"mlp.linear_fc2"}, width)});
  }
  const int64_t joined_width = width * patches.per_token();
  spec.projector = merger(root / "merger", false, joined_width, decoder.width);
  if (!has_deepstack) return spec;
  for (const int64_t layer : read_tapped_layers(vision["deepstack_visual_indexes"], depth, decoder)) {
    const TowerModule module = root / "deepstack_merger_list" / std::ssize(spec.taps);
    spec.taps.push_back({.block = 2 * layer + 1, .projector = merger(module, true, joined_width, decoder.width)});
  }
  return spec;
}

}  // namespace

TowerSpec read_qwen3_vl_tower(const JsonField& config, const DecoderSpec& decoder) {
  TowerSpec spec = read_tower(config, decoder, true);
  spec.axes = read_axes(config["text_config"], {24, 20, 20}, decoder.ropes.front());
  return spec;
}

TowerSpec read_qwen3_5_tower(const JsonField& config, const DecoderSpec& decoder) {
  TowerSpec spec = read_tower(config, decoder, false);
  spec.axes = read_axes(config["text_config"], {11, 11, 10}, decoder.ropes.front());
  return spec;
}

}  // namespace burnish
