// Ministral 3 is Mistral with YaRN, and with queries that grow once a text outgrows the original context.
#include <cmath>

#include "families/common_settings.h"

namespace burnish {
namespace {

constexpr std::string_view kOwnRopeKeys[] = {"llama_4_scaling_beta", "max_position_embeddings"};

RopeSpec read_own_rope(const JsonField& config, int64_t head_size, int64_t max_positions) {
  const Json usual = Json::Object{{"rope_type", "yarn"},
                                  {"rope_theta", 1e6},
                                  {"factor", 16},
                                  {"original_max_position_embeddings", 16384},
                                  {"mscale", 1},
                                  {"mscale_all_dim", 1},
                                  {"llama_4_scaling_beta", 0.1}};
  RopeFields fields = only_rope(config);
  fields.own_keys = kOwnRopeKeys;
  const bool is_old = is_on(config["rope_scaling"]);
  if (!fields.parameters && !is_old) fields.parameters = JsonField(usual, "Ministral 3's default RoPE");
  RopeSpec rope = read_rope(fields, head_size, max_positions);

  const JsonField settings = is_old ? config["rope_scaling"] : fields.parameters;
  if (!is_on(settings["llama_4_scaling_beta"])) return rope;
  rope.query_growth = static_cast<float>(positive(settings["llama_4_scaling_beta"]));
  rope.query_period = size_or(settings["original_max_position_embeddings"], max_positions, op::kNoWindow);
  return rope;
}

DecoderSpec read_ministral3(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(
      config,
      {.vocabulary = 131072, .mlp_width = 14336, .layers = 34, .key_heads = 8, .head_size = 128, .norm_epsilon = 1e-5});
  attention.window = read_window(config, op::kNoWindow);
  decoder.ropes = {read_own_rope(config, attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, mlp));
  return decoder;
}

/// llama.cpp and Ollama both take the period of the queries' growth from YaRN's original length, but spell the rest
/// differently. Ollama sharpens the attention as YaRN usually does, or not at all if it finds both `mscale` keys.
GgufExtras ministral3_extras(const DecoderSpec& decoder) {
  const RopeSpec& rope = decoder.ropes[0];
  if (rope.query_growth != 0 && rope.origin.original_length != static_cast<double>(rope.query_period))
    return {.unsupported_reason = "llama.cpp has `llama_4_scaling_beta` only beside YaRN, with one original length"};
  if (rope.scale != 1 && std::abs(rope.scale - (1 + 0.1 * std::log(rope.origin.factor))) > 1e-5)
    return {.unsupported_reason =
                "YaRN's `attention_factor` is neither 1 nor the usual one, the only two that Ollama has"};
  GgufExtras extras{
      .numbers = {{"attention.temperature_scale", rope.query_growth}, {"rope.scaling_beta", rope.query_growth}}};
  if (rope.origin.kind == RopeKind::Yarn && rope.scale == 1)
    extras.numbers.insert(extras.numbers.end(), {{"rope.scaling.mscale", 1}, {"rope.scaling.mscale_all_dim", 1}});
  return extras;
}

}  // namespace

extern const Family kMinistral3{
    .model_type = "ministral3",
    .read = read_ministral3,
    .default_max_positions = 262144,
    .gguf = {.name = "mistral3", .adjacent_pairs = true, .ollama_takes_adapters = false, .extras = ministral3_extras},
};

}  // namespace burnish
