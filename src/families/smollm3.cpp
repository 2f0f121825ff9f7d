// SmolLM3 is Llama with some layers that have no RoPE: by default every fourth.
#include "core/error.h"
#include "families/common_settings.h"

namespace burnish {
namespace {

constexpr int64_t kUsualInterval = 4;
constexpr size_t kUnrotated = 1;  // The index of the RoPE that turns nothing.

/// Despite its name, a 1 in `no_rope_layers` means that the layer has RoPE.
std::vector<bool> read_rotated_layers(const JsonField& config, int64_t layers) {
  const JsonField list = config["no_rope_layers"];
  const int64_t interval = size_or(config["no_rope_layer_interval"], kUsualInterval, op::kNoWindow);
  const std::vector<JsonField> items = one_or_many(list);
  if (list && std::ssize(items) < layers)
    list.reject(fmt::format("has {} entries for {} layers; correct it", items.size(), layers));
  std::vector<bool> rotated(layers);
  for (int64_t i = 0; i < layers; ++i) rotated[i] = list ? is_on(items[i]) : (i + 1) % interval != 0;
  return rotated;
}

DecoderSpec read_smollm3(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.vocabulary = 128256,
                                                               .width = 2048,
                                                               .mlp_width = 11008,
                                                               .layers = 36,
                                                               .query_heads = 16,
                                                               .key_heads = 4,
                                                               .tied_head = true});
  read_attention_bias(config, attention);
  mlp.bias = config["mlp_bias"].boolean_or(false);
  decoder.ropes = {read_rope(only_rope(config, 2e6), attention.head_size, max_positions),
                   {.inverse_frequencies = std::vector<float>(attention.head_size / 2)}};
  const std::vector<bool> rotated = read_rotated_layers(config, layers);
  for (const bool is_rotated : rotated) {
    attention.rope = is_rotated ? 0 : kUnrotated;
    decoder.layers.push_back(pre_norm_layer(attention, mlp));
  }
  const int64_t window =
      config["use_sliding_window"].boolean_or(false) ? read_window(config, op::kNoWindow) : op::kNoWindow;
  add_windows(config, window, [&](int64_t layer) { return window != op::kNoWindow && !rotated[layer]; }, decoder);
  return decoder;
}

GgufExtras smollm3_extras(const DecoderSpec& decoder) {
  for (int64_t number = 0; const AttentionSpec& attention : decoder.all<AttentionSpec>()) {
    if ((attention.rope == kUnrotated) != (++number % kUsualInterval == 0))
      return {.unsupported_reason = "`no_rope_layers` is not every fourth layer, as llama.cpp takes it to be"};
  }
  return {};
}

}  // namespace

extern const Family kSmolLm3{
    .model_type = "smollm3",
    .read = read_smollm3,
    .default_max_positions = 32768,
    .gguf = {.name = "smollm3", .adjacent_pairs = true, .extras = smollm3_extras},
};

}  // namespace burnish
