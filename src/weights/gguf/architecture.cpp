#include "weights/gguf/architecture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"

namespace burnish::gguf {
namespace {

constexpr auto kArchitectures = std::to_array<Architecture>({
    {.model_type = "llama", .name = "llama", .adjacent_pairs = true, .rope_factors = true, .output_bias = true},
    {.model_type = "mistral", .name = "llama", .adjacent_pairs = true, .rope_factors = true},
    {.model_type = "qwen2", .name = "qwen2", .heads_fill_width = true},
    {.model_type = "qwen3", .name = "qwen3"},
    {.model_type = "qwen3_moe", .name = "qwen3moe"},
    {.model_type = "phi3", .name = "phi3", .heads_fill_width = true},
    {.model_type = "gemma3_text", .name = "gemma3", .default_theta = 1e6, .keeps_norm_name = true, .window_period = 6},
    {.model_type = "gemma3", .name = "gemma3", .default_theta = 1e6, .keeps_norm_name = true, .window_period = 6},
    {.model_type = "gpt_oss",
     .name = "gpt-oss",
     .default_theta = 150000,
     .output_bias = true,
     .keeps_norm_name = true,
     .window_period = 2},
});

int64_t window_of(const DecoderSpec& decoder) {
  int64_t window = op::kNoWindow;
  for (const LayerSpec& layer : decoder.layers) window = std::min(window, layer.attention.window);
  return window;
}

/// The n for which exactly each nth layer has full attention, or 0 if there is none.
int64_t period_of(const DecoderSpec& decoder, int64_t usual) {
  const auto is_full = [](const LayerSpec& layer) { return layer.attention.window == op::kNoWindow; };
  const auto& layers = decoder.layers;
  const int64_t sliding = std::ranges::find_if(layers, is_full) - layers.begin();
  const int64_t period = sliding < std::ssize(layers) ? sliding + 1 : std::max(sliding + 1, usual);
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    if (is_full(layers[i]) != ((i + 1) % period == 0)) return 0;
  }
  return period;
}

/// Returns the longest context in which llama.cpp attends as the model does.
int64_t describe_windows(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                         const Notify& notify, File& file) {
  const int64_t window = window_of(model.decoder);
  if (window == op::kNoWindow) return model.max_positions;
  if (architecture.window_period == 0) {
    if (window >= model.max_positions) return model.max_positions;
    notify(fmt::format("llama.cpp has no sliding window for {}, so the file's context length is the window: {} tokens",
                       model.model_type, window));
    return window;
  }
  const int64_t period = period_of(model.decoder, architecture.window_period);
  if (period == 0) config["layer_types"].reject("has no regular pattern, which llama.cpp needs; use another runtime");
  file.set_count(architecture.key("attention.sliding_window"), window);
  if (period != architecture.window_period)
    file.set_count(architecture.key("attention.sliding_window_pattern"), period);
  return model.max_positions;
}

}  // namespace

std::string Architecture::key(std::string_view setting) const { return fmt::format("{}.{}", name, setting); }

const Architecture& architecture_of(const ModelConfig& model, const std::string& source) {
  const auto* found = std::ranges::find(kArchitectures, model.model_type, &Architecture::model_type);
  if (found == kArchitectures.end()) {
    refuse("{}: Burnish cannot write a model of type {} as GGUF; convert it with llama.cpp's convert_hf_to_gguf.py",
           source, model.model_type);
  }
  const AttentionSpec& attention = model.decoder.layers.front().attention;
  if (attention.output_bias && !found->output_bias)
    refuse("{}: `attention_bias` is true, which llama.cpp lacks for {}; use another runtime", source, found->name);
  if (found->heads_fill_width && attention.query_heads * attention.head_size != model.decoder.width) {
    refuse("{}: `head_dim` times the heads is not `hidden_size`, which llama.cpp needs for {}; use another runtime",
           source, found->name);
  }
  if (const ExpertsSpec& experts = model.decoder.layers.front().mlp.experts; !experts.among_chosen)
    refuse("{}: `norm_topk_prob` is false, but llama.cpp takes it to be true; use another runtime", source);
  const bool is_as_published = attention.output_bias && attention.window != op::kNoWindow && !model.decoder.tied_head;
  if (found->name == "gpt-oss" && !is_as_published) {
    refuse(
        "{}: llama.cpp's gpt-oss needs `attention_bias`, a first layer that slides, and no `tie_word_embeddings`; use "
        "another runtime",
        source);
  }
  return *found;
}

float query_gain_scale(const Architecture& architecture, const DecoderSpec& decoder) {
  if (architecture.name != "gemma3") return 1;
  constexpr size_t kLayersOf27B = 62;  // llama.cpp knows that model's scale, and the model by its depth.
  const AttentionSpec& attention = decoder.layers.front().attention;
  const int64_t size =
      decoder.layers.size() == kLayersOf27B ? decoder.width / attention.query_heads : attention.head_size;
  return attention.scale / static_cast<float>(1 / std::sqrt(size));
}

void describe_decoder(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                      const Notify& notify, File& file) {
  const DecoderSpec& decoder = model.decoder;
  const LayerSpec& layer = decoder.layers.front();
  const auto set = [&](std::string_view setting, int64_t value) { file.set_count(architecture.key(setting), value); };
  set("vocab_size", decoder.vocabulary);
  set("block_count", std::ssize(decoder.layers));
  set("context_length", describe_windows(architecture, model, config, notify, file));
  set("embedding_length", decoder.width);
  set("feed_forward_length", layer.mlp.width);
  if (const ExpertsSpec& experts = layer.mlp.experts; experts.count > 0) {
    set("expert_count", experts.count);
    set("expert_used_count", experts.chosen);
    set("expert_feed_forward_length", layer.mlp.width);
  }
  set("attention.head_count", layer.attention.query_heads);
  set("attention.head_count_kv", layer.attention.key_heads);
  set("attention.key_length", layer.attention.head_size);
  set("attention.value_length", layer.attention.head_size);
  file.set_number(architecture.key("attention.layer_norm_rms_epsilon"), decoder.norm_epsilon);
}

}  // namespace burnish::gguf
