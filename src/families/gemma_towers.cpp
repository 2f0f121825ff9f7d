// Gemma 3 sees through SigLIP. Gemma 4's tower has layers like its decoder's, and the unified model has none: it only
// embeds large patches.
#include <cmath>

#include <fmt/core.h>

#include "families/tower_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

using Table = tower::Positions::Table;

struct Gemma4Layer {
  int64_t width = 0;
  int64_t mlp_width = 0;
  tower::Attention attention;
  op::Activation activation = op::Activation::GeluTanh;
  bool is_clamped = false;
};

Gemma4Layer read_gemma4_layer(const JsonField& vision, float epsilon) {
  AttentionSpec heads{.query_heads = read_head_count(vision["num_attention_heads"], 12), .key_heads = 12};
  heads.key_heads = read_key_heads(vision["num_key_value_heads"], heads);
  Gemma4Layer layer{.width = read_width(vision["hidden_size"], 768),
                    .mlp_width = read_mlp_width(vision["intermediate_size"], 3072),
                    .attention = {.heads = heads.query_heads,
                                  .key_heads = heads.key_heads,
                                  .head_size = read_head_size(vision["head_dim"], 64),
                                  .norm_epsilon = epsilon},
                    .activation = read_activation(vision["hidden_activation"], op::Activation::GeluTanh),
                    .is_clamped = vision["use_clipped_linears"].boolean_or(false)};
  add_axial_rope(vision, tower::Attention::Rope::HalfForEachAxis, 100, layer.attention);
  return layer;
}

void add_gemma4_layer(const TowerModule& layer, const Gemma4Layer& sizes, TowerSpec& spec) {
  constexpr std::string_view kBounds[] = {"input_min", "input_max", "output_min", "output_max"};
  const auto linears = [&](std::initializer_list<std::pair<std::string_view, int64_t>> modules) {
    tower::Linears all;
    for (const auto& [name, outputs] : modules) {
      tower::Linears::Part part{(layer / name).path("linear"), outputs};
      for (size_t i = 0; sizes.is_clamped && i < part.bounds.size(); ++i) {
        part.bounds[i] = (layer / name).path(kBounds[i], Path::Kind::Buffer);
        spec.stored_shapes[part.bounds[i]] = {};
      }
      all.parts.push_back(part);
    }
    return all;
  };
  tower::Attention attention = sizes.attention;
  attention.query_norm = layer.path("self_attn.q_norm", Path::Kind::PlainNorm);
  attention.key_norm = layer.path("self_attn.k_norm", Path::Kind::PlainNorm);
  const auto norm = [&](std::string_view name) { return layer.rms_norm(name, attention.norm_epsilon); };
  const int64_t queries = attention.heads * attention.head_size;
  const int64_t keys = attention.key_heads * attention.head_size;
  spec.blocks.push_back(
      {norm("input_layernorm"),
       linears({{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}}), attention,
       linears({{"self_attn.o_proj", sizes.width}}), norm("post_attention_layernorm")});
  spec.blocks.push_back({norm("pre_feedforward_layernorm"),
                         linears({{"mlp.gate_proj", sizes.mlp_width}, {"mlp.up_proj", sizes.mlp_width}}),
                         tower::Glu{sizes.activation}, linears({{"mlp.down_proj", sizes.width}}),
                         norm("post_feedforward_layernorm")});
}

/// What both kinds of Gemma 4 do with the tower's rows, and with an image's tokens in the decoder.
void finish_gemma4(const JsonField& config, const TowerModule& embedder, float epsilon, const DecoderSpec& decoder,
                   TowerSpec& spec) {
  spec.projector.emplace_back(tower::Norm{.epsilon = epsilon});
  spec.projector.emplace_back(tower::Linears{{{embedder.path("embedding_projection"), decoder.width}}});
  const JsonField text = config["text_config"];
  if (const JsonField pad = text["pad_token_id"])
    spec.stand_in = static_cast<int32_t>(pad.integer_in(0, decoder.vocabulary - 1));
  if (spec.patches.values() % 8 != 0) config["vision_config"]["patch_size"].reject("is no multiple of 4; correct it");
}

TowerSpec::TwoWay read_two_way(const JsonField& config, bool by_default) {
  const JsonField field = config["text_config"]["use_bidirectional_attention"];
  return (field.is_missing() ? by_default : is_on(field)) ? TowerSpec::TwoWay::SlidingLayers
                                                          : TowerSpec::TwoWay::NoLayers;
}

}  // namespace

TowerSpec read_gemma3_tower(const JsonField& config, const DecoderSpec& decoder) {
  const JsonField vision = vision_config_of(config);
  const int64_t width = read_width(vision["hidden_size"], 768);
  const int64_t mlp_width = read_mlp_width(vision["intermediate_size"], 3072);
  const auto epsilon = static_cast<float>(positive_or(vision["layer_norm_eps"], 1e-6));
  const tower::Attention attention = read_heads_across(vision["num_attention_heads"], 12, width);
  const int64_t patch = read_patch_side(vision["patch_size"], 16);
  const int64_t side = read_table_side(vision["image_size"], 224) / patch;
  const auto tokens = static_cast<int64_t>(std::sqrt(read_table_side(config["mm_tokens_per_image"], 256)));
  if (side == 0 || side % tokens != 0) {
    config["mm_tokens_per_image"].reject(
        fmt::format("must be a square whose side divides an image's {} patches; correct it", side));
  }

  TowerSpec spec;
  spec.patches = {.side = patch, .merged = side / tokens, .mean = {0, 0, 0}, .deviation = {1, 1, 1}};
  spec.two_way = TowerSpec::TwoWay::AllLayers;
  const TowerModule root("vision_tower");
  const Path convolution = root.path("embeddings.patch_embedding");
  spec.stem = {tower::Matrix{.path = convolution, .outputs = width, .has_bias = true},
               tower::Positions{.path = root.path("embeddings.position_embedding"), .side = side}};
  spec.stored_shapes[convolution] = {width, 3, patch, patch};
  for (int64_t index = 0; index < read_layer_count(vision["num_hidden_layers"], 12); ++index) {
    const TowerModule layer = root / "encoder.layers" / index;
    spec.blocks.push_back({layer.layer_norm("layer_norm1", epsilon),
                           (layer / "self_attn").linears({"q_proj", "k_proj", "v_proj"}, width), attention,
                           layer.linears({"self_attn.out_proj"}, width)});
    spec.blocks.push_back({layer.layer_norm("layer_norm2", epsilon), layer.linears({"mlp.fc1"}, mlp_width),
                           read_gelu(vision["hidden_act"]), layer.linears({"mlp.fc2"}, width)});
  }
  const TowerModule projector("multi_modal_projector");
  const Path matrix = projector.path("mm_input_projection_weight", Path::Kind::Vector);
  spec.projector = {root.layer_norm("post_layernorm", epsilon), tower::Pool{},
                    projector.rms_norm("mm_soft_emb_norm", epsilon, 1),
                    tower::Matrix{.path = matrix, .outputs = decoder.width, .inputs_first = true}};
  spec.stored_shapes[matrix] = {width, decoder.width};
  return spec;
}

TowerSpec read_gemma4_tower(const JsonField& config, const DecoderSpec& decoder) {
  const JsonField vision = vision_config_of(config);
  const auto epsilon = static_cast<float>(positive_or(vision["rms_norm_eps"], 1e-6));
  const Gemma4Layer layer = read_gemma4_layer(vision, epsilon);
  const int64_t side = read_table_side(vision["position_embedding_size"], 10240);

  TowerSpec spec;
  spec.patches = {.side = read_patch_side(vision["patch_size"], 16),
                  .merged = read_merged_side(vision["pooling_kernel_size"], 3),
                  .channels_last = true,
                  .mean = {0.5F, 0.5F, 0.5F},
                  .deviation = {0.5F, 0.5F, 0.5F}};
  spec.two_way = read_two_way(config, false);
  const TowerModule root("vision_tower");
  const Path table = root.path("patch_embedder.position_embedding_table", Path::Kind::Vector);
  spec.stem = {tower::Linears{{{root.path("patch_embedder.input_proj"), layer.width}}},
               tower::Positions{table, Table::AxisByAxis, side}};
  spec.stored_shapes[table] = {2, side, layer.width};
  for (int64_t index = 0; index < read_layer_count(vision["num_hidden_layers"], 16); ++index)
    add_gemma4_layer(root / "encoder.layers" / index, layer, spec);

  // The scaled means are large, and nearly cancel with the shifts, so they are not rounded in between.
  const auto scale = static_cast<float>(std::sqrt(layer.width));
  if (vision["standardize"].boolean_or(false)) {
    spec.projector = {tower::Pool{}, tower::Standardize{scale, root.path("std_bias", Path::Kind::Buffer),
                                                        root.path("std_scale", Path::Kind::Buffer)}};
  } else {
    spec.projector = {tower::Pool{scale}};
  }
  finish_gemma4(config, TowerModule("embed_vision"), epsilon, decoder, spec);
  return spec;
}

TowerSpec read_gemma4_unified_tower(const JsonField& config, const DecoderSpec& decoder) {
  constexpr float kLayerNormEpsilon = 1e-5F;  // PyTorch's default.
  const JsonField vision = vision_config_of(config);
  const int64_t width = read_width(vision["mm_embed_dim"], 3840);
  if (read_width(vision["output_proj_dims"], 3840) != width)
    vision["output_proj_dims"].reject("is not `mm_embed_dim`; correct it");
  const int64_t side = read_table_side(vision["mm_posemb_size"], 1120);

  TowerSpec spec;
  spec.patches = {
      .side = read_patch_side(vision["patch_size"], 16) * read_merged_side(vision["pooling_kernel_size"], 3),
      .channels_last = true,
      .mean = {0, 0, 0},
      .deviation = {1, 1, 1}};
  spec.two_way = read_two_way(config, true);
  const TowerModule root("embed_vision");
  const Path table = root.path("pos_embedding", Path::Kind::Vector);
  spec.stem = {root.layer_norm("patch_ln1", kLayerNormEpsilon), root.linears({"patch_dense"}, width),
               root.layer_norm("patch_ln2", kLayerNormEpsilon), tower::Positions{table, Table::Alternating, side}};
  spec.stored_shapes[table] = {side, 2, width};
  spec.projector = {root.layer_norm("pos_norm", kLayerNormEpsilon)};
  const auto epsilon = static_cast<float>(positive_or(vision["rms_norm_eps"], 1e-6));
  finish_gemma4(config, root / "multimodal_embedder", epsilon, decoder, spec);
  return spec;
}

}  // namespace burnish
