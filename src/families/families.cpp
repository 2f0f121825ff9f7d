// Each family, as what it changes in a plain decoder. Defaults are those of transformers' configuration classes.
#include "families/families.h"

#include <array>
#include <cmath>
#include <functional>

#include "core/error.h"
#include "families/fields.h"
#include "families/rope.h"

namespace burnish {
namespace {

// Well above any real model, and low enough that no product of sizes overflows.
constexpr int64_t kMaxVocabulary = 1 << 22;
constexpr int64_t kMaxWidth = 1 << 16;
constexpr int64_t kMaxMlpWidth = 1 << 18;
constexpr int64_t kMaxLayers = 512;
constexpr int64_t kMaxHeads = 512;
constexpr int64_t kMaxHeadSize = 1024;
constexpr int64_t kMaxExperts = 1024;

struct Defaults {
  int64_t vocabulary = 32000;
  int64_t width = 4096;
  int64_t mlp_width = 0;
  int64_t layers = 32;
  int64_t query_heads = 32;
  int64_t key_heads = 0;  ///< 0: as many as query heads.
  int64_t head_size = 0;  ///< 0: width / query heads.
  std::string_view activation_key = "hidden_act";
  op::Activation activation = op::Activation::Silu;
  bool tied_head = false;
  double norm_epsilon = 1e-6;
};

op::Activation read_activation(const JsonField& field) {
  const std::string& name = field.string();
  if (name == "silu" || name == "swish") return op::Activation::Silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new" || name == "gelu_fast") return op::Activation::GeluTanh;
  field.reject(fmt::format("is {}, which Burnish does not support; use a model with silu or gelu_pytorch_tanh",
                           field.json().dump()));
}

AttentionSpec read_heads(const JsonField& config, const Defaults& defaults, int64_t width) {
  const int64_t query_heads = size_or(config["num_attention_heads"], defaults.query_heads, kMaxHeads);
  const JsonField keys = config["num_key_value_heads"];
  const bool takes_default = keys.is_missing() && defaults.key_heads > 0;
  const int64_t key_heads = size_or(keys, takes_default ? defaults.key_heads : query_heads, kMaxHeads);
  if (query_heads % key_heads != 0) {
    keys.reject(fmt::format("is {}, but must divide the {} attention heads; correct it", key_heads, query_heads));
  }
  const int64_t head_size =
      size_or(config["head_dim"], defaults.head_size > 0 ? defaults.head_size : width / query_heads, kMaxHeadSize);
  if (head_size == 0 || head_size % 2 != 0 || head_size > kMaxHeadSize) {
    config["head_dim"].reject(
        fmt::format("comes to {}, but must be even and from 2 to {}; correct it", head_size, kMaxHeadSize));
  }
  return {.query_heads = query_heads,
          .key_heads = key_heads,
          .head_size = head_size,
          .scale = static_cast<float>(1 / std::sqrt(head_size))};
}

/// Equal layers with full attention and no biases. It has no RoPE yet.
DecoderSpec read_plain_decoder(const JsonField& config, const Defaults& defaults) {
  const int64_t width = size_or(config["hidden_size"], defaults.width, kMaxWidth);
  const JsonField activation = config[defaults.activation_key];
  const LayerSpec layer{.attention = read_heads(config, defaults, width),
                        .mlp = {.width = size_or(config["intermediate_size"], defaults.mlp_width, kMaxMlpWidth),
                                .activation = activation ? read_activation(activation) : defaults.activation}};
  return {.vocabulary = size_or(config["vocab_size"], defaults.vocabulary, kMaxVocabulary),
          .width = width,
          .tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head),
          .norm_epsilon = static_cast<float>(positive_or(config["rms_norm_eps"], defaults.norm_epsilon)),
          .layers = std::vector(size_or(config["num_hidden_layers"], defaults.layers, kMaxLayers), layer)};
}

int64_t head_size_of(const DecoderSpec& decoder) { return decoder.layers.front().attention.head_size; }

RopeFields only_rope(const JsonField& config, double default_theta = 1e4) {
  return {.config = config,
          .parameters = config["rope_parameters"],
          .old_scaling = config["rope_scaling"],
          .old_theta = config["rope_theta"],
          .default_theta = default_theta};
}

void add_only_rope(const JsonField& config, int64_t max_positions, DecoderSpec& decoder) {
  decoder.ropes = {read_rope(only_rope(config), head_size_of(decoder), max_positions)};
}

void add_attention_bias(const JsonField& config, DecoderSpec& decoder, bool by_default = false) {
  const bool bias = config["attention_bias"].boolean_or(by_default);
  for (LayerSpec& layer : decoder.layers) layer.attention.qkv_bias = layer.attention.output_bias = bias;
}

/// A missing window is the default, but a null one is none.
int64_t read_window(const JsonField& config, int64_t by_default = 4096) {
  const JsonField window = config["sliding_window"];
  return size_or(window, window.is_missing() ? by_default : op::kNoWindow, op::kNoWindow);
}

/// Gives `window` to the layers that `layer_types` calls sliding, or without that list to those that `slides` picks.
void add_windows(const JsonField& config, int64_t window, const std::function<bool(int64_t)>& slides,
                 DecoderSpec& decoder) {
  const JsonField list = config["layer_types"];
  const std::vector<JsonField> types = list ? list.items() : std::vector<JsonField>{};
  if (list && types.size() != decoder.layers.size()) {
    list.reject(fmt::format("has {} entries for {} layers; correct it", types.size(), decoder.layers.size()));
  }
  for (int64_t i = 0; i < std::ssize(decoder.layers); ++i) {
    if (list ? types[i].string() == "full_attention" : !slides(i)) continue;
    if (list && types[i].string() != "sliding_attention") {
      types[i].reject(
          fmt::format("is {}; Burnish supports full_attention and sliding_attention", types[i].json().dump()));
    }
    if (window == op::kNoWindow) config["sliding_window"].reject("is off, but some layers slide; give their window");
    decoder.layers[i].attention.window = window;
  }
}

DecoderSpec read_llama(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder = read_plain_decoder(config, {.mlp_width = 11008});
  add_only_rope(config, max_positions, decoder);
  add_attention_bias(config, decoder);
  for (LayerSpec& layer : decoder.layers) layer.mlp.bias = config["mlp_bias"].boolean_or(false);
  return decoder;
}

DecoderSpec read_mistral(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder = read_plain_decoder(config, {.mlp_width = 14336, .key_heads = 8});
  add_only_rope(config, max_positions, decoder);
  const int64_t window = read_window(config);
  add_windows(config, window, [=](int64_t /*layer*/) { return window != op::kNoWindow; }, decoder);
  return decoder;
}

DecoderSpec read_qwen(const JsonField& config, int64_t max_positions, int64_t default_head_size) {
  DecoderSpec decoder = read_plain_decoder(
      config, {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32, .head_size = default_head_size});
  add_only_rope(config, max_positions, decoder);
  const int64_t window = config["use_sliding_window"].boolean_or(false) ? read_window(config) : op::kNoWindow;
  const int64_t first_sliding = config["max_window_layers"].integer_or(28);
  add_windows(
      config, window, [=](int64_t layer) { return window != op::kNoWindow && layer >= first_sliding; }, decoder);
  return decoder;
}

DecoderSpec read_qwen2(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder = read_qwen(config, max_positions, 0);
  for (LayerSpec& layer : decoder.layers) layer.attention.qkv_bias = true;
  return decoder;
}

DecoderSpec read_qwen3(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder = read_qwen(config, max_positions, 128);
  add_attention_bias(config, decoder);
  for (LayerSpec& layer : decoder.layers) layer.attention.qk_norm = true;
  return decoder;
}

/// transformers takes the count under either name.
ExpertsSpec read_experts(const JsonField& config, int64_t default_chosen) {
  const JsonField count_field = config["num_experts"] ? config["num_experts"] : config["num_local_experts"];
  const int64_t count = size_or(count_field, 128, kMaxExperts);
  const int64_t chosen = size_or(config["num_experts_per_tok"], default_chosen, kMaxExperts);
  if (chosen > count)
    config["num_experts_per_tok"].reject(
        fmt::format("comes to {}, but there are {} experts; correct it", chosen, count));
  return {.count = count, .chosen = chosen};
}

DecoderSpec read_qwen3_moe(const JsonField& config, int64_t max_positions) {
  if (is_on(config["mlp_only_layers"]))
    config["mlp_only_layers"].reject("is set; use a model with experts in every layer");
  if (config["decoder_sparse_step"].integer_or(1) != 1)
    config["decoder_sparse_step"].reject("is not 1; use a model with experts in every layer");
  DecoderSpec decoder = read_plain_decoder(
      config, {.vocabulary = 151936, .width = 2048, .mlp_width = 6144, .layers = 24, .key_heads = 4});
  add_only_rope(config, max_positions, decoder);
  add_attention_bias(config, decoder);
  for (LayerSpec& layer : decoder.layers) {
    layer.attention.qk_norm = true;
    if (config["use_sliding_window"].boolean_or(false)) layer.attention.window = read_window(config);
    layer.mlp.width = size_or(config["moe_intermediate_size"], 768, kMaxMlpWidth);
    layer.mlp.experts = read_experts(config, 8);
    layer.mlp.experts.among_chosen = config["norm_topk_prob"].boolean_or(false);
  }
  return decoder;
}

DecoderSpec read_gpt_oss(const JsonField& config, int64_t max_positions) {
  if (config["swiglu_limit"].number_or(op::ClampedGlu::kLimit) != op::ClampedGlu::kLimit)
    config["swiglu_limit"].reject("is not 7, the only limit that Burnish and transformers compute; correct it");
  DecoderSpec decoder = read_plain_decoder(config, {.vocabulary = 201088,
                                                    .width = 2880,
                                                    .mlp_width = 2880,
                                                    .layers = 36,
                                                    .query_heads = 64,
                                                    .key_heads = 8,
                                                    .head_size = 64,
                                                    .norm_epsilon = 1e-5});
  const Json yarn = Json::Object{
      {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}};
  RopeFields rope = only_rope(config, 150000);
  if (!rope.parameters && !config["rope_scaling"]) rope.parameters = JsonField(yarn, "gpt-oss's default RoPE");
  decoder.ropes = {read_rope(rope, head_size_of(decoder), max_positions)};
  add_attention_bias(config, decoder, true);
  add_windows(config, read_window(config, 128), [](int64_t layer) { return layer % 2 == 0; }, decoder);
  for (LayerSpec& layer : decoder.layers) {
    layer.attention.sinks = layer.mlp.bias = true;
    layer.mlp.experts = read_experts(config, 4);
    layer.mlp.experts.is_clamped = layer.mlp.experts.inputs_first = true;
  }
  return decoder;
}

DecoderSpec read_phi3(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder =
      read_plain_decoder(config, {.vocabulary = 32064, .width = 3072, .mlp_width = 8192, .norm_epsilon = 1e-5});
  RopeFields rope = only_rope(config);
  rope.is_phi = true;
  decoder.ropes = {read_rope(rope, head_size_of(decoder), max_positions)};
  for (LayerSpec& layer : decoder.layers) {
    layer.attention.window = read_window(config, op::kNoWindow);
    layer.attention.is_fused = layer.mlp.is_fused = true;
  }
  return decoder;
}

/// The RoPE of full layers, then that of sliding layers.
std::vector<RopeSpec> read_gemma3_ropes(const JsonField& config, int64_t head_size, int64_t max_positions) {
  const JsonField parameters = config["rope_parameters"];
  if (parameters["rope_type"] || parameters["rope_theta"]) {
    parameters.reject("must hold full_attention and sliding_attention, each with its own settings; correct it");
  }
  return {read_rope({.config = config,
                     .parameters = parameters["full_attention"],
                     .old_scaling = config["rope_scaling"],
                     .old_theta = config["rope_theta"],
                     .default_theta = 1e6},
                    head_size, max_positions),
          read_rope({.config = config,
                     .parameters = parameters["sliding_attention"],
                     .old_theta = config["rope_local_base_freq"],
                     .default_theta = 1e4},
                    head_size, max_positions)};
}

DecoderSpec read_gemma3(const JsonField& config, int64_t max_positions) {
  DecoderSpec decoder = read_plain_decoder(config, {.vocabulary = 262208,
                                                    .width = 2304,
                                                    .mlp_width = 9216,
                                                    .layers = 26,
                                                    .query_heads = 8,
                                                    .key_heads = 4,
                                                    .head_size = 256,
                                                    .activation_key = "hidden_activation",
                                                    .activation = op::Activation::GeluTanh,
                                                    .tied_head = true});
  decoder.embedding_scale = static_cast<float>(std::sqrt(decoder.width));
  decoder.norm_gain_offset = 1;
  decoder.ropes = read_gemma3_ropes(config, head_size_of(decoder), max_positions);
  add_attention_bias(config, decoder);
  const int64_t period = size_or(config["sliding_window_pattern"], 6, op::kNoWindow);
  add_windows(config, read_window(config), [=](int64_t layer) { return (layer + 1) % period != 0; }, decoder);
  for (LayerSpec& layer : decoder.layers) {
    layer.post_norms = true;
    layer.attention.qk_norm = true;
    layer.attention.scale = static_cast<float>(1 / std::sqrt(positive_or(config["query_pre_attn_scalar"], 256)));
    layer.attention.rope = layer.attention.window == op::kNoWindow ? 0 : 1;
  }
  return decoder;
}

constexpr auto kFamilies = std::to_array<Family>({
    {.model_type = "llama", .read = read_llama, .default_max_positions = 2048},
    {.model_type = "mistral", .read = read_mistral, .default_max_positions = 131072},
    {.model_type = "qwen2", .read = read_qwen2, .default_max_positions = 32768},
    {.model_type = "qwen3", .read = read_qwen3, .default_max_positions = 32768},
    {.model_type = "qwen3_moe", .read = read_qwen3_moe, .default_max_positions = 32768},
    {.model_type = "gpt_oss", .read = read_gpt_oss, .default_max_positions = 131072},
    {.model_type = "phi3",
     .read = read_phi3,
     .default_max_positions = 4096,
     .own_code = "modeling_phi3.Phi3ForCausalLM"},
    {.model_type = "gemma3_text", .read = read_gemma3, .default_max_positions = 131072},
    {.model_type = "gemma3", .read = read_gemma3, .default_max_positions = 131072, .multimodal = true},
});

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace burnish
