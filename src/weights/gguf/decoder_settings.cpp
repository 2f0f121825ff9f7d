#include "weights/gguf/decoder_settings.h"

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace burnish::gguf {
namespace {

/// The n for which exactly each nth layer is not marked, or 0 if there is none.
int64_t period_of(const std::vector<bool>& marks, int64_t usual) {
  const int64_t marked = std::ranges::find(marks, false) - marks.begin();
  const int64_t period = marked < std::ssize(marks) ? marked + 1 : std::max(marked + 1, usual);
  for (int64_t i = 0; i < std::ssize(marks); ++i) {
    if (marks[i] == ((i + 1) % period == 0)) return 0;
  }
  return period;
}

/// Of its dense MLP, wherever that is, or else of each expert.
int64_t mlp_width_of(const LayerSpec& layer) {
  const auto* experts = layer.find<ExpertsSpec>();
  if (experts == nullptr) return layer.find<MlpSpec>()->width;
  return experts->shared ? experts->shared->mlp.width : experts->width;
}

class DecoderDescription {
 public:
  DecoderDescription(const Architecture& architecture, const ModelConfig& model, File& file)
      : architecture_(architecture), model_(model), decoder_(model.decoder), file_(file) {}

  void write(const Notify& notify) {
    set("vocab_size", decoder_.vocabulary);
    set("block_count", std::ssize(decoder_.layers));
    set("context_length", describe_windows(notify));
    set("embedding_length", decoder_.width);
    if (architecture_.lists_layers) {
      set_by_layer("feed_forward_length", mlp_width_of);
      set("embedding_length_per_layer_input", decoder_.per_layer_width());
    } else {
      set("feed_forward_length", mlp_width_of(decoder_.layers.front()));
    }
    describe_attention();
    if (const auto nets = decoder_.all<DeltaNetSpec>(); !nets.empty()) describe_delta_net(nets.front());
    if (has_convolutions()) set("shortconv.l_cache", decoder_.in_every_layer(&ConvolutionSpec::taps));
    if (decoder_.has_experts()) describe_experts(decoder_.all<ExpertsSpec>().front());
    file_.set_number(architecture_.key("attention.layer_norm_rms_epsilon"), decoder_.norm_epsilon);
    for (const auto& [setting, value] : architecture_.own.numbers) file_.set_number(architecture_.key(setting), value);
    for (const auto& [setting, value] : architecture_.own.counts) set(setting, value);
  }

 private:
  void set(std::string_view setting, int64_t value) { file_.set_count(architecture_.key(setting), value); }

  template <typename Value, typename Get>
  std::vector<Value> by_layer(Get get) const {
    std::vector<Value> values;
    values.reserve(decoder_.layers.size());
    for (const LayerSpec& layer : decoder_.layers) values.push_back(static_cast<Value>(get(layer)));
    return values;
  }

  template <typename Get>
  void set_by_layer(std::string_view setting, Get get) {
    file_.set_list(architecture_.key(setting), by_layer<int32_t>(get));
  }

  bool has_convolutions() const { return !decoder_.all<ConvolutionSpec>().empty(); }

  /// Returns the longest context in which llama.cpp attends as the model does.
  int64_t describe_windows(const Notify& notify) {
    int64_t window = op::kNoWindow;
    for (const AttentionSpec& attention : decoder_.all<AttentionSpec>()) window = std::min(window, attention.window);
    if (window == op::kNoWindow) return model_.max_positions;
    if (architecture_.window_period == 0) {
      if (window >= model_.max_positions) return model_.max_positions;
      notify(
          fmt::format("llama.cpp has no sliding window for {}, so the file's context length is the window: {} tokens",
                      model_.model_type, window));
      return window;
    }
    set("attention.sliding_window", window);
    const auto slides = by_layer<bool>([](const LayerSpec& layer) { return layer.find<AttentionSpec>()->slides(); });
    if (architecture_.lists_layers) {
      file_.set_list(architecture_.key("attention.sliding_window_pattern"), slides);
    } else if (const int64_t period = regular_period(slides, architecture_.window_period);
               period != architecture_.window_period) {
      set("attention.sliding_window_pattern", period);
    }
    return model_.max_positions;
  }

  int64_t regular_period(const std::vector<bool>& marks, int64_t usual) const {
    const int64_t period = period_of(marks, usual);
    if (period == 0) architecture_.reject("`layer_types` has no regular pattern, which llama.cpp needs");
    return period;
  }

  void describe_attention() {
    const auto layers = decoder_.all<AttentionSpec>();
    const AttentionSpec& last = layers.back();  // Where sizes differ by layer, it has full attention.
    set("attention.head_count", decoder_.in_every_layer(&AttentionSpec::query_heads));
    if (last.latent) return describe_latent(last, *last.latent);
    if (architecture_.lists_layers || has_convolutions()) {
      set_by_layer("attention.head_count_kv", [](const LayerSpec& layer) {
        const auto* attention = layer.find<AttentionSpec>();
        return attention != nullptr ? attention->key_heads : 0;
      });
    } else {
      set("attention.head_count_kv", decoder_.in_every_layer(&AttentionSpec::key_heads));
    }
    set("attention.key_length", last.head_size);
    set("attention.value_length", last.head_size);
    if (!architecture_.lists_layers) return;
    const int64_t sliding_size = std::ranges::find_if(layers, &AttentionSpec::slides)->get().head_size;
    for (const char* setting : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
      set(setting, sliding_size);
    set("attention.shared_kv_layers", std::ssize(layers) - std::ranges::count_if(layers, &AttentionSpec::makes_keys));
  }

  /// llama.cpp attends over the narrow vectors themselves, as one head of keys and values for all.
  void describe_latent(const AttentionSpec& attention, const LatentSpec& latent) {
    set("attention.head_count_kv", 1);
    set("attention.key_length", latent.key_rank + latent.rotated);
    set("attention.value_length", latent.key_rank);
    set("attention.key_length_mla", attention.head_size);
    set("attention.value_length_mla", attention.head_size);
    set("attention.q_lora_rank", latent.query_rank);
    set("attention.kv_lora_rank", latent.key_rank);
  }

  void describe_delta_net(const DeltaNetSpec& net) {
    if (net.key_size != net.value_size)
      architecture_.reject("`linear_key_head_dim` is not `linear_value_head_dim`, as llama.cpp needs it to be");
    const auto is_linear = by_layer<bool>([](const LayerSpec& layer) { return layer.find<DeltaNetSpec>() != nullptr; });
    set("full_attention_interval", regular_period(is_linear, 0));
    set("ssm.conv_kernel", net.taps);
    set("ssm.state_size", net.key_size);
    set("ssm.group_count", net.key_heads);
    set("ssm.time_step_rank", net.value_heads);
    set("ssm.inner_size", net.value_width());
  }

  void describe_experts(const ExpertsSpec& experts) {
    set("expert_count", experts.count);
    set("expert_used_count", experts.chosen);
    set("expert_feed_forward_length", experts.width);
    if (experts.shared && experts.shared->gate) set("expert_shared_feed_forward_length", experts.shared->mlp.width);
    if (experts.scoring != op::Scoring::Sigmoid) return;
    constexpr int64_t kSigmoid = 2;
    set("expert_gating_func", kSigmoid);
    file_.set_flag(architecture_.key("expert_weights_norm"), experts.among_chosen);
    file_.set_number(architecture_.key("expert_weights_scale"), experts.weight_scale);
  }

  const Architecture& architecture_;
  const ModelConfig& model_;
  const DecoderSpec& decoder_;
  File& file_;
};

}  // namespace

void describe_decoder(const Architecture& architecture, const ModelConfig& model, const Notify& notify, File& file) {
  DecoderDescription(architecture, model, file).write(notify);
}

}  // namespace burnish::gguf
