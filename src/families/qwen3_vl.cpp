// Qwen3-VL is Qwen3, dense or with experts, beside a vision tower. None of its layers slides.
#include "families/common_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

template <typename Mlp>
DecoderSpec vl_stack(const JsonField& config, int64_t max_positions, Sizes sizes, const Mlp& mlp) {
  read_attention_bias(config, sizes.attention);
  sizes.attention.qk_norm = QkNorm::EachHead;
  RopeFields rope = only_rope(config, 5e5);
  rope.own_keys = kAxisRopeKeys;
  sizes.decoder.ropes = {read_rope(rope, sizes.attention.head_size, max_positions)};
  sizes.decoder.layers.assign(sizes.layers, pre_norm_layer(sizes.attention, mlp));
  return sizes.decoder;
}

DecoderSpec read_dense_vl(const JsonField& config, int64_t max_positions) {
  const Sizes sizes = read_sizes(config, {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32, .head_size = 128});
  return vl_stack(config, max_positions, sizes, sizes.mlp);
}

DecoderSpec read_sparse_vl(const JsonField& config, int64_t max_positions) {
  refuse_dense_layers(config);
  const Sizes sizes = read_sizes(
      config,
      {.vocabulary = 151936, .width = 2048, .mlp_width = 5632, .layers = 24, .query_heads = 16, .key_heads = 16});
  ExpertsSpec experts = read_experts(config, sizes.mlp, 60, 4);
  experts.width = read_mlp_width(config["moe_intermediate_size"], 1408);
  return vl_stack(config, max_positions, sizes, experts);
}

constexpr GgufArchitecture vl_gguf_named(std::string_view name) noexcept {
  return {.name = name, .rope_sections = true, .ollama_takes_adapters = false, .ollama_sharpens_yarn = false};
}

constexpr std::string_view kDenseVlTextModels[] = {"qwen3_vl_text"};
constexpr std::string_view kSparseVlTextModels[] = {"qwen3_vl_moe_text"};

}  // namespace

extern const Family kQwen3VlText{
    .model_type = "qwen3_vl_text",
    .read = read_dense_vl,
    .default_max_positions = 128000,
    .gguf = vl_gguf_named("qwen3vl"),
};

extern const Family kQwen3VlMoeText{
    .model_type = "qwen3_vl_moe_text",
    .read = read_sparse_vl,
    .default_max_positions = 128000,
    .experts_lie_either_way = true,
    .gguf = vl_gguf_named("qwen3vlmoe"),
};

extern const Family kQwen3Vl{
    .model_type = "qwen3_vl", .text_models = kDenseVlTextModels, .read_tower = read_qwen3_vl_tower};
extern const Family kQwen3VlMoe{
    .model_type = "qwen3_vl_moe", .text_models = kSparseVlTextModels, .read_tower = read_qwen3_vl_tower};

}  // namespace burnish
