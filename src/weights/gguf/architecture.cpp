#include "weights/gguf/architecture.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace burnish::gguf {
namespace {

constexpr Rename kUsualNames[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.sinks", "attn_sinks"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
};

/// The n for which exactly each nth layer has full attention, or 0 if there is none.
int64_t period_of(const DecoderSpec& decoder, int64_t usual) {
  const auto layers = decoder.all<AttentionSpec>();
  const int64_t sliding = std::ranges::find_if_not(layers, &AttentionSpec::slides) - layers.begin();
  const int64_t period = sliding < std::ssize(layers) ? sliding + 1 : std::max(sliding + 1, usual);
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    if (layers[i].get().slides() == ((i + 1) % period == 0)) return 0;
  }
  return period;
}

/// Returns the longest context in which llama.cpp attends as the model does.
int64_t describe_windows(const Architecture& architecture, const ModelConfig& model, const Notify& notify, File& file) {
  int64_t window = op::kNoWindow;
  for (const AttentionSpec& attention : model.decoder.all<AttentionSpec>()) window = std::min(window, attention.window);
  if (window == op::kNoWindow) return model.max_positions;
  if (architecture.window_period == 0) {
    if (window >= model.max_positions) return model.max_positions;
    notify(fmt::format("llama.cpp has no sliding window for {}, so the file's context length is the window: {} tokens",
                       model.model_type, window));
    return window;
  }
  const int64_t period = period_of(model.decoder, architecture.window_period);
  if (period == 0) architecture.reject("`layer_types` has no regular pattern, which llama.cpp needs");
  file.set_count(architecture.key("attention.sliding_window"), window);
  if (period != architecture.window_period)
    file.set_count(architecture.key("attention.sliding_window_pattern"), period);
  return model.max_positions;
}

}  // namespace

Architecture::Architecture(const ModelConfig& model, std::string config_path)
    : GgufArchitecture(model.family->gguf), source(std::move(config_path)) {
  if (name.empty()) {
    refuse("{}: Burnish cannot write a model of type {} as GGUF; convert it with llama.cpp's convert_hf_to_gguf.py",
           source, model.model_type);
  }
  const DecoderSpec& decoder = model.decoder;
  for (const AttentionSpec& attention : decoder.all<AttentionSpec>()) {
    if (attention.output_bias && !biases)
      reject(fmt::format("`attention_bias` is true, which llama.cpp lacks for {}", name));
    if (heads_fill_width && attention.query_width() != decoder.width)
      reject(fmt::format("`head_dim` times the heads is not `hidden_size`, which llama.cpp needs for {}", name));
  }
  if (!biases && std::ranges::any_of(decoder.all<MlpSpec>(), &MlpSpec::bias))
    reject(fmt::format("`mlp_bias` is true, which llama.cpp lacks for {}", name));
  if (extras != nullptr) own = extras(decoder);
  if (!own.unsupported_reason.empty()) reject(own.unsupported_reason);
}

std::string Architecture::key(std::string_view setting) const { return fmt::format("{}.{}", name, setting); }

std::string Architecture::name_of(Site site) const {
  for (const std::span<const Rename> table : {names, std::span<const Rename>(kUsualNames)}) {
    const auto found = std::ranges::find(table, site.path.name(), &Rename::ours);
    if (found == table.end()) continue;
    return site.layer == kNoLayer ? std::string(found->theirs) : fmt::format("blk.{}.{}", site.layer, found->theirs);
  }
  fail("{} has no name in GGUF", site.path.name());
}

void Architecture::reject(std::string_view reason) const { refuse("{}: {}; use another runtime", source, reason); }

void describe_decoder(const Architecture& architecture, const ModelConfig& model, const Notify& notify, File& file) {
  const DecoderSpec& decoder = model.decoder;
  const auto set = [&](std::string_view setting, int64_t value) { file.set_count(architecture.key(setting), value); };
  set("vocab_size", decoder.vocabulary);
  set("block_count", std::ssize(decoder.layers));
  set("context_length", describe_windows(architecture, model, notify, file));
  set("embedding_length", decoder.width);
  if (decoder.has_experts()) {
    set("feed_forward_length", decoder.in_every_layer(&ExpertsSpec::width));
    set("expert_count", decoder.in_every_layer(&ExpertsSpec::count));
    set("expert_used_count", decoder.in_every_layer(&ExpertsSpec::chosen));
    set("expert_feed_forward_length", decoder.in_every_layer(&ExpertsSpec::width));
  } else {
    set("feed_forward_length", decoder.in_every_layer(&MlpSpec::width));
  }
  set("attention.head_count", decoder.in_every_layer(&AttentionSpec::query_heads));
  set("attention.head_count_kv", decoder.in_every_layer(&AttentionSpec::key_heads));
  set("attention.key_length", decoder.in_every_layer(&AttentionSpec::head_size));
  set("attention.value_length", decoder.in_every_layer(&AttentionSpec::head_size));
  file.set_number(architecture.key("attention.layer_norm_rms_epsilon"), decoder.norm_epsilon);
  for (const auto& [setting, value] : architecture.own.numbers) file.set_number(architecture.key(setting), value);
}

}  // namespace burnish::gguf
