// Gemma 4 has Gemma 3's layers with larger heads in the full ones, a norm on the values, a scale after each layer and a
// cap on the logits. The small sizes add per-layer embeddings and share keys and values between layers. The large ones
// take values from keys, and one has experts beside each MLP.
#include <algorithm>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "families/common_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

constexpr Path norm_at(std::string_view name) { return Path(name, Path::Kind::Norm); }

/// The sizes of a layer's heads, as transformers 5.17 saves them. Layers that the map lacks have the model's.
void read_per_layer_sizes(const JsonField& map, std::vector<AttentionSpec>& layers) {
  if (!map) return;
  for (const auto& [key, sizes] : map.members()) {
    size_t layer = 0;
    if (std::from_chars(key.begin(), key.end(), layer).ptr != key.end() || key.empty() || key.size() > 9 ||
        layer >= layers.size())
      sizes.reject("names no layer of this model; correct it");
    for (const auto& [name, value] : sizes.members()) {
      if (name != "head_dim" && name != "num_key_value_heads")
        value.reject("cannot differ between the layers in Burnish; use a model where only the heads do");
    }
    layers[layer].head_size = read_head_size(sizes["head_dim"], layers[layer].head_size);
    layers[layer].key_heads = read_key_heads(sizes["num_key_value_heads"], layers[layer]);
  }
}

std::vector<AttentionSpec> read_attention(const JsonField& config, const Sizes& sizes, int64_t default_window) {
  AttentionSpec sliding = sizes.attention;
  read_attention_bias(config, sliding);
  sliding.scale = 1;
  sliding.qk_norm = QkNorm::EachHead;
  sliding.value_norm = true;
  AttentionSpec full = sliding;
  sliding.window = size_or(config["sliding_window"], default_window, op::kNoWindow - 1);
  full.keys_are_values = config["attention_k_eq_v"].boolean_or(false);
  const JsonField map = config["per_layer_config"];
  if (map.is_missing()) {
    full.head_size = read_head_size(config["global_head_dim"], 512);
    if (full.keys_are_values) full.key_heads = read_key_heads(config["num_global_key_value_heads"], full);
  }

  std::vector<AttentionSpec> layers;
  for (const bool slides :
       read_layer_types(config, sizes.layers, {"sliding_attention"}, [](int64_t layer) { return layer % 6 != 5; }))
    layers.push_back(slides ? sliding : full);
  layers.back() = full;  // As transformers has it, whatever the config says.
  read_per_layer_sizes(map, layers);
  for (const AttentionSpec& layer : layers) {
    if (layer != *std::ranges::find(layers, layer.window, &AttentionSpec::window))
      map.reject("gives layers of one type different heads; use a model where they are alike");
  }
  return layers;
}

/// Each of the last layers reads the keys and values of the last layer of its type that makes them.
void share_keys(const JsonField& count, std::vector<AttentionSpec>& layers) {
  const auto own = std::ssize(layers) - (count ? count.integer_in(0, std::ssize(layers) - 1) : 0);
  for (AttentionSpec& reader : std::span(layers).subspan(own)) {
    auto source = static_cast<int>(own) - 1;
    while (source >= 0 && layers[source].window != reader.window) --source;
    if (source < 0) count.reject("leaves a type of layer with none that makes its keys; correct it");
    layers[source].shares_keys = true;
    reader.keys_from = source;
  }
}

void add_ropes(const JsonField& config, int64_t max_positions, DecoderSpec& decoder) {
  const Json usual = Json::Object{{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}};
  auto [full, sliding] = ropes_by_layer_type(config, 1e6, "rope_local_base_freq", 1e4);
  if (!config["rope_parameters"]) full.parameters = JsonField(usual, "Gemma 4's default RoPE");
  add_two_ropes({full, sliding}, max_positions, decoder);
}

/// The router, the experts and the MLP each normalise the stream for themselves.
BlockSpec experts_beside(const MlpSpec& mlp, const JsonField& config, int64_t stream_width) {
  for (const std::string_view key : {"num_experts", "top_k_experts", "moe_intermediate_size"}) {
    if (!config[key]) config[key].reject("is missing, but `enable_moe_block` needs it; add it");
  }
  ExpertsSpec experts = read_experts(config, mlp, 0, 0, "num_experts", "top_k_experts");
  experts.width = read_mlp_width(config["moe_intermediate_size"], 0);
  experts.logit_scale = static_cast<float>(1 / std::sqrt(stream_width));
  experts.expert_scales = Path("router.per_expert_scale", Path::Kind::Vector);
  experts.router = Path("router.proj");
  experts.router_norm = Path("router.scale", Path::Kind::Vector);
  experts.gate_up = Path("experts.gate_up_proj", Path::Kind::Experts);
  experts.down = Path("experts.down_proj", Path::Kind::Experts);
  experts.norm = norm_at("pre_feedforward_layernorm_2");
  experts.post_norm = norm_at("post_feedforward_layernorm_2");
  experts.shared = {.mlp = mlp, .norm = paths::kPreMlpNorm, .post_norm = norm_at("post_feedforward_layernorm_1")};
  return {.branch = experts, .post_norm = paths::kPostMlpNorm};
}

int64_t read_per_layer_width(const JsonField& config, int64_t vocabulary) {
  const JsonField field = config["hidden_size_per_layer_input"];
  if (!field.is_missing() && !is_on(field)) return 0;
  if (config["vocab_size_per_layer_input"].integer_or(262144) != vocabulary)
    config["vocab_size_per_layer_input"].reject("is not `vocab_size`; use a model with a row for each token in both");
  return read_head_size(field, 256);
}

/// The unified model has neither per-layer embeddings nor experts, whatever its config says.
DecoderSpec read_decoder(const JsonField& config, int64_t max_positions, bool is_unified) {
  if (config["use_bidirectional_attention"].string_or("vision") != "vision")
    config["use_bidirectional_attention"].reject("applies to text too; use a causal language model");
  const Sizes sizes = read_sizes(config, {.vocabulary = 262144,
                                          .width = 2304,
                                          .mlp_width = 9216,
                                          .layers = 30,
                                          .query_heads = 8,
                                          .key_heads = 4,
                                          .head_size = 256,
                                          .activation_key = "hidden_activation",
                                          .activation = op::Activation::GeluTanh,
                                          .tied_head = true});
  DecoderSpec decoder = sizes.decoder;
  decoder.embedding_scale = static_cast<float>(std::sqrt(decoder.width));
  decoder.logit_cap = static_cast<float>(positive_or(config["final_logit_softcapping"], 0));
  std::vector<AttentionSpec> mixers = read_attention(config, sizes, is_unified ? 1024 : 512);
  share_keys(config["num_kv_shared_layers"], mixers);
  const int64_t per_layer_width = is_unified ? 0 : read_per_layer_width(config, decoder.vocabulary);
  const bool has_experts = !is_unified && config["enable_moe_block"].boolean_or(false);

  for (const AttentionSpec& attention : mixers) {
    MlpSpec mlp = sizes.mlp;
    if (!attention.makes_keys() && config["use_double_wide_mlp"].boolean_or(false)) mlp.width *= 2;
    std::vector<BlockSpec>& blocks = decoder.layers.emplace_back().blocks;
    blocks.push_back({paths::kInputNorm, attention, paths::kPostAttentionNorm});
    blocks.push_back(has_experts ? experts_beside(mlp, config, decoder.width)
                                 : BlockSpec{paths::kPreMlpNorm, mlp, paths::kPostMlpNorm});
    if (per_layer_width > 0) {
      blocks.push_back({.branch = PerLayerInputSpec{per_layer_width, mlp.activation},
                        .post_norm = norm_at("post_per_layer_input_norm")});
    }
    blocks.back().stream_scale = Path("layer_scalar", Path::Kind::Buffer);
  }
  add_ropes(config, max_positions, decoder);
  return decoder;
}

DecoderSpec read_gemma4(const JsonField& config, int64_t max_positions) {
  return read_decoder(config, max_positions, false);
}

DecoderSpec read_unified(const JsonField& config, int64_t max_positions) {
  return read_decoder(config, max_positions, true);
}

/// Files may hold modules for keys and values even in the layers that read another's.
bool is_of_unused_keys(std::string_view name, const DecoderSpec& decoder) {
  for (size_t layer = 0; layer < decoder.layers.size(); ++layer) {
    if (decoder.layers[layer].find<AttentionSpec>()->makes_keys()) continue;
    for (const Path path : {paths::kKey, paths::kValue, paths::kKeyNorm}) {
      if (name.starts_with(fmt::format("model.layers.{}.{}.", layer, path.name()))) return true;
    }
  }
  return false;
}

constexpr Rename kGemma4GgufNames[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
};

constexpr std::string_view kShownTokens[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                             "<|tool_response>", "<tool_response|>", "<|\"|>"};

/// llama.cpp takes the shared keys from the last two layers that make any: first a sliding one, and then a full one.
GgufExtras gemma4_extras(const DecoderSpec& decoder) {
  const auto layers = decoder.all<AttentionSpec>();
  if (std::ranges::none_of(layers, &AttentionSpec::slides))
    return {.unsupported_reason = "`layer_types` has no sliding layer, which llama.cpp needs for gemma4"};
  const int64_t makers = std::ranges::count_if(layers, &AttentionSpec::makes_keys);
  for (const AttentionSpec& layer : layers) {
    if (!layer.makes_keys() && layer.keys_from != makers - (layer.slides() ? 2 : 1))
      return {.unsupported_reason = "`num_kv_shared_layers` starts elsewhere than after a full layer, as in llama.cpp"};
  }
  if (const RopeSpec& rope = decoder.ropes[0]; rope.scale != 1 || rope.origin.kind == RopeKind::LongRope)
    return {.unsupported_reason = "`rope_type` is yarn or longrope, which llama.cpp lacks for gemma4"};
  return {.numbers = {{"final_logit_softcapping", decoder.logit_cap}}};
}

constexpr GgufArchitecture kGguf{.name = "gemma4",
                                 .window_period = 6,
                                 .lists_layers = true,
                                 .activation = op::Activation::GeluTanh,
                                 .tokenizer = "gemma4",
                                 .shown_tokens = kShownTokens,
                                 .ollama_takes_adapters = false,
                                 .ollama_turn_token = "<|turn>",
                                 .names = kGemma4GgufNames,
                                 .extras = gemma4_extras};

constexpr std::string_view kOwnSettings[] = {"final_logit_softcapping", "use_bidirectional_attention",
                                             "per_layer_config"};
constexpr std::string_view kGemma4TextModels[] = {"gemma4_text"};
constexpr std::string_view kUnifiedTextModels[] = {"gemma4_unified_text"};

}  // namespace

extern const Family kGemma4Text{
    .model_type = "gemma4_text",
    .read = read_gemma4,
    .default_max_positions = 131072,
    .own_settings = kOwnSettings,
    .is_unused = is_of_unused_keys,
    .gguf = kGguf,
};

extern const Family kGemma4UnifiedText{
    .model_type = "gemma4_unified_text",
    .read = read_unified,
    .default_max_positions = 262144,
    .own_settings = kOwnSettings,
    .is_unused = is_of_unused_keys,
    .gguf = kGguf,
};

extern const Family kGemma4{.model_type = "gemma4", .text_models = kGemma4TextModels, .read_tower = read_gemma4_tower};
extern const Family kGemma4Unified{
    .model_type = "gemma4_unified", .text_models = kUnifiedTextModels, .read_tower = read_gemma4_unified_tower};

}  // namespace burnish
