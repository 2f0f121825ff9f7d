#include "families/common_settings.h"

#include <cmath>

#include "core/error.h"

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

}  // namespace

Sizes read_sizes(const JsonField& config, const Defaults& defaults) {
  // Not one initialiser: GCC 12 destroys members twice if a nested one throws.
  Sizes sizes;
  auto& [decoder, attention, mlp, layers] = sizes;
  decoder.vocabulary = size_or(config["vocab_size"], defaults.vocabulary, kMaxVocabulary);
  decoder.width = size_or(config["hidden_size"], defaults.width, kMaxWidth);
  decoder.tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head);
  decoder.norm_epsilon = static_cast<float>(positive_or(config["rms_norm_eps"], defaults.norm_epsilon));
  attention = read_heads(config, defaults, decoder.width);
  const JsonField activation = config[defaults.activation_key];
  mlp.width = read_mlp_width(config["intermediate_size"], defaults.mlp_width);
  mlp.activation = activation ? read_activation(activation) : defaults.activation;
  layers = size_or(config["num_hidden_layers"], defaults.layers, kMaxLayers);
  return sizes;
}

int64_t read_mlp_width(const JsonField& field, int64_t by_default) { return size_or(field, by_default, kMaxMlpWidth); }

ExpertsSpec read_experts(const JsonField& config, const MlpSpec& mlp, int64_t default_count, int64_t default_chosen) {
  const JsonField count_field = config["num_experts"] ? config["num_experts"] : config["num_local_experts"];
  const int64_t count = size_or(count_field, default_count, kMaxExperts);
  const int64_t chosen = size_or(config["num_experts_per_tok"], default_chosen, kMaxExperts);
  if (chosen > count)
    config["num_experts_per_tok"].reject(
        fmt::format("comes to {}, but there are {} experts; correct it", chosen, count));
  return {.count = count, .chosen = chosen, .width = mlp.width, .activation = mlp.activation};
}

void read_attention_bias(const JsonField& config, AttentionSpec& attention, bool by_default) {
  attention.qkv_bias = attention.output_bias = config["attention_bias"].boolean_or(by_default);
}

int64_t read_window(const JsonField& config, int64_t by_default) {
  const JsonField window = config["sliding_window"];
  return size_or(window, window.is_missing() ? by_default : op::kNoWindow, op::kNoWindow);
}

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
    for (BlockSpec& block : decoder.layers[i].blocks) {
      if (auto* attention = std::get_if<AttentionSpec>(&block.branch)) attention->window = window;
    }
  }
}

RopeFields only_rope(const JsonField& config, double default_theta) {
  return {.config = config,
          .parameters = config["rope_parameters"],
          .old_scaling = config["rope_scaling"],
          .old_theta = config["rope_theta"],
          .default_theta = default_theta};
}

std::pair<RopeFields, RopeFields> ropes_by_layer_type(const JsonField& config, double default_theta,
                                                      std::string_view old_sliding_key, double default_sliding_theta) {
  const JsonField parameters = config["rope_parameters"];
  if (parameters["rope_type"] || parameters["rope_theta"]) {
    parameters.reject("must hold full_attention and sliding_attention, each with its own settings; correct it");
  }
  RopeFields full = only_rope(config, default_theta);
  full.parameters = parameters["full_attention"];
  return {full,
          {.config = config,
           .parameters = parameters["sliding_attention"],
           .old_theta = config[old_sliding_key],
           .default_theta = default_sliding_theta}};
}

}  // namespace burnish
