#include "families/common_settings.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace burnish {
namespace {

// Well above any real model, and low enough that no product of sizes overflows.
constexpr int64_t kMaxVocabulary = 1 << 22;
constexpr int64_t kMaxWidth = 1 << 16;
constexpr int64_t kMaxLayers = 512;
constexpr int64_t kMaxHeads = 512;
constexpr int64_t kMaxHeadSize = 1024;
constexpr int64_t kMaxExperts = 1024;

AttentionSpec read_heads(const JsonField& config, const Defaults& defaults, int64_t width) {
  AttentionSpec attention;
  attention.query_heads = read_head_count(config["num_attention_heads"], defaults.query_heads);
  const JsonField keys = config["num_key_value_heads"];
  attention.key_heads = keys.is_missing() && defaults.key_heads > 0 ? defaults.key_heads : attention.query_heads;
  attention.key_heads = read_key_heads(keys, attention);
  attention.head_size =
      read_head_size(config["head_dim"], defaults.head_size > 0 ? defaults.head_size : width / attention.query_heads);
  attention.scale = static_cast<float>(1 / std::sqrt(attention.head_size));
  return attention;
}

}  // namespace

Sizes read_sizes(const JsonField& config, const Defaults& defaults) {
  // Not one initialiser: GCC 12 destroys members twice if a nested one throws.
  Sizes sizes;
  auto& [decoder, attention, mlp, layers] = sizes;
  decoder.vocabulary = size_or(config["vocab_size"], defaults.vocabulary, kMaxVocabulary);
  decoder.width = read_width(config["hidden_size"], defaults.width);
  decoder.tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head);
  decoder.norm_epsilon = static_cast<float>(positive_or(config["rms_norm_eps"], defaults.norm_epsilon));
  attention = read_heads(config, defaults, decoder.width);
  mlp.width = read_mlp_width(config["intermediate_size"], defaults.mlp_width);
  mlp.activation = read_activation(config[defaults.activation_key], defaults.activation);
  layers = read_layer_count(config["num_hidden_layers"], defaults.layers);
  return sizes;
}

void refuse_dense_layers(const JsonField& config) {
  if (is_on(config["mlp_only_layers"]))
    config["mlp_only_layers"].reject("is set; use a model with experts in every layer");
  if (config["decoder_sparse_step"].integer_or(1) != 1)
    config["decoder_sparse_step"].reject("is not 1; use a model with experts in every layer");
}

op::Activation read_activation(const JsonField& field, op::Activation by_default) {
  if (!field) return by_default;
  const std::string& name = field.string();
  if (name == "silu" || name == "swish") return op::Activation::Silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new" || name == "gelu_fast") return op::Activation::GeluTanh;
  field.reject(fmt::format("is {}, which Burnish does not support; use a model with silu or gelu_pytorch_tanh",
                           field.json().dump()));
}

int64_t read_width(const JsonField& field, int64_t by_default) { return size_or(field, by_default, kMaxWidth); }

int64_t read_layer_count(const JsonField& field, int64_t by_default) { return size_or(field, by_default, kMaxLayers); }

int64_t read_mlp_width(const JsonField& field, int64_t by_default) { return size_or(field, by_default, kMaxMlpWidth); }

int64_t read_head_count(const JsonField& field, int64_t by_default) { return size_or(field, by_default, kMaxHeads); }

int64_t read_head_size(const JsonField& field, int64_t by_default) {
  const int64_t size = size_or(field, by_default, kMaxHeadSize);
  if (size == 0 || size % 2 != 0 || size > kMaxHeadSize)
    field.reject(fmt::format("comes to {}, but must be even and from 2 to {}; correct it", size, kMaxHeadSize));
  return size;
}

int64_t read_taps(const JsonField& field, int64_t by_default) {
  return field ? field.integer_in(2, op::kMaxTaps) : by_default;
}

int64_t read_key_heads(const JsonField& field, const AttentionSpec& attention) {
  const int64_t heads = read_head_count(field, attention.key_heads);
  if (attention.query_heads % heads != 0)
    field.reject(
        fmt::format("is {}, but must divide the {} attention heads; correct it", heads, attention.query_heads));
  return heads;
}

std::vector<bool> read_layer_kinds(const JsonField& list, int64_t layers, std::string_view first_name,
                                   std::initializer_list<std::string_view> names,
                                   const std::function<bool(int64_t)>& picks) {
  const std::vector<JsonField> items = list ? list.items() : std::vector<JsonField>{};
  if (list && std::ssize(items) != layers)
    list.reject(fmt::format("has {} entries for {} layers; correct it", items.size(), layers));
  std::vector<bool> is_second(layers);
  for (int64_t i = 0; i < layers; ++i) {
    is_second[i] = list ? std::ranges::count(names, items[i].string()) > 0 : picks(i);
    if (!list || is_second[i] || items[i].string() == first_name) continue;
    items[i].reject(
        fmt::format("is {}; Burnish supports {} and {}", items[i].json().dump(), first_name, *names.begin()));
  }
  return is_second;
}

ExpertsSpec read_experts(const JsonField& config, const MlpSpec& mlp, int64_t default_count, int64_t default_chosen,
                         std::string_view count_key, std::string_view chosen_key) {
  const JsonField count_field = config[count_key] ? config[count_key] : config["num_local_experts"];
  const int64_t count = size_or(count_field, default_count, kMaxExperts);
  const int64_t chosen = size_or(config[chosen_key], default_chosen, kMaxExperts);
  if (chosen > count)
    config[chosen_key].reject(fmt::format("comes to {}, but there are {} experts; correct it", chosen, count));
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
  const std::vector<bool> sliding = read_layer_types(config, std::ssize(decoder.layers), {"sliding_attention"}, slides);
  for (size_t i = 0; i < sliding.size(); ++i) {
    if (!sliding[i]) continue;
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

void add_two_ropes(const std::pair<RopeFields, RopeFields>& fields, int64_t max_positions, DecoderSpec& decoder) {
  const auto layers = decoder.all<AttentionSpec>();
  for (const bool slides : {false, true}) {
    const auto user = std::ranges::find(layers, slides, &AttentionSpec::slides);
    const AttentionSpec& attention = user != layers.end() ? *user : layers.front();
    decoder.ropes.push_back(read_rope(slides ? fields.second : fields.first, attention.head_size, max_positions));
  }
  for (AttentionSpec& attention : layers) attention.rope = attention.slides() ? 1 : 0;
}

}  // namespace burnish
