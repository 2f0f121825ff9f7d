#include "weights/gguf/weights.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "core/error.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "weights/gguf/experts.h"
#include "weights/peft_adapter.h"

namespace burnish::gguf {
namespace {

constexpr std::string_view kEmbedding = "model.embed_tokens.weight";
constexpr std::string_view kHead = "lm_head.weight";

struct ModuleName {
  std::string_view ours;
  std::string_view theirs;
};

constexpr auto kLayerModules = std::to_array<ModuleName>({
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
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
});

/// A tensor of a layer, in llama.cpp's terms.
struct Place {
  std::string layer;
  std::string_view module;
  std::string role;  ///< What follows the module's name: ".weight", ".bias", ".lora_A.weight".

  std::string name(std::string_view suffix) const { return fmt::format("blk.{}.{}{}", layer, module, suffix); }
};

/// `name` is a plain_name.
std::optional<Place> place_of(std::string_view name, const Architecture& architecture) {
  constexpr std::string_view kLayers = "model.layers.";
  if (!name.starts_with(kLayers)) return std::nullopt;
  name.remove_prefix(kLayers.size());
  const std::string_view layer = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(layer.size() + 1, name.size()));
  for (auto [ours, theirs] : kLayerModules) {
    if (name == ours) return Place{std::string(layer), theirs, ".weight"};  // The sinks are no module.
    if (!name.starts_with(fmt::format("{}.", ours))) continue;
    if (ours == "post_attention_layernorm" && architecture.keeps_norm_name) theirs = "post_attention_norm";
    return Place{std::string(layer), theirs, std::string(name.substr(ours.size()))};
  }
  return std::nullopt;
}

/// For a tensor with a row, or an element, for each output of the module.
Rows rows_by_output(const StoredTensor& stored, std::string_view module, const Architecture& architecture,
                    const DecoderSpec& decoder) {
  const bool is_reordered = architecture.adjacent_pairs && (module == "attn_q" || module == "attn_k");
  return is_reordered ? with_pairs_adjacent(stored, decoder.layers.front().attention.head_size) : rows_of(stored);
}

class WeightAdder {
 public:
  WeightAdder(const Architecture& architecture, const DecoderSpec& decoder, const Encoder& encoder, File& file)
      : architecture_(architecture), decoder_(decoder), encoder_(encoder), file_(file) {}

  /// Four bits cost most in the head, so that gets eight.
  void add_table(std::string name, const StoredTensor& stored, bool is_head) {
    add(std::move(name), stored, is_head && encoder_.type == Type::Q4 ? Type::Q8 : encoder_.type, rows_of(stored));
  }

  void add_gain(std::string name, const StoredTensor& stored, float scale = 1) {
    Rows rows = rows_of(stored);
    rows.offset = decoder_.norm_gain_offset;
    rows.scale = scale;
    add(std::move(name), stored, Type::F32, std::move(rows));
  }

  void add_to_layer(const Place& place, const StoredTensor& stored) {
    if (place.module.ends_with("norm")) {
      const float scale = place.module == "attn_q_norm" ? query_gain_scale(architecture_, decoder_) : 1;
      add_gain(place.name(".weight"), stored, scale);
      return;
    }
    const bool is_exact = stored.shape.size() == 1 || place.module == "ffn_gate_inp";  // A router's choice is abrupt.
    add(place.name(place.role), stored, is_exact ? Type::F32 : encoder_.type,
        rows_by_output(stored, place.module, architecture_, decoder_));
  }

 private:
  void add(std::string name, const StoredTensor& stored, Type type, Rows rows) {
    file_.add(make_entry(std::move(name), stored.shape, type, {std::move(rows)}, encoder_.threads));
  }

  const Architecture& architecture_;
  const DecoderSpec& decoder_;
  Encoder encoder_;
  File& file_;
};

}  // namespace

void add_weights(const Architecture& architecture, const ModelConfig& model, const Safetensors& weights,
                 const Encoder& encoder, File& file) {
  std::map<std::string, const StoredTensor*, std::less<>> tensors;
  for (const auto& [name, stored] : weights.tensors()) {
    const bool is_experts = name.find(".mlp.experts.") != std::string::npos;
    if (!is_experts && !is_vision_tensor(name) && !name.ends_with(".rotary_emb.inv_freq"))
      tensors[plain_name(name)] = &stored;
  }
  const bool is_tied = model.decoder.tied_head;
  if (is_tied && tensors.contains(kHead)) tensors.emplace(kEmbedding, tensors.find(kHead)->second);

  WeightAdder adder(architecture, model.decoder, encoder, file);
  for (const auto& [name, stored] : tensors) {
    const std::optional<Place> place = place_of(name, architecture);
    if (name == kEmbedding) {
      adder.add_table("token_embd.weight", *stored, is_tied);
    } else if (name == kHead) {
      if (!is_tied) adder.add_table("output.weight", *stored, true);
    } else if (name == "model.norm.weight") {
      adder.add_gain("output_norm.weight", *stored);
    } else if (place && (place->role == ".weight" || place->role == ".bias")) {
      adder.add_to_layer(*place, *stored);
    } else {
      refuse("{}: tensor `{}`, of type {}, has no place in a GGUF file; export an unquantised model", stored->file,
             name, stored->type_name);
    }
  }
  for (int64_t layer = 0; layer < std::ssize(model.decoder.layers); ++layer) {
    if (model.decoder.layers[layer].mlp.experts.count > 0) add_experts(model.decoder, layer, weights, encoder, file);
  }
}

void add_adapter(const Architecture& architecture, const ModelConfig& model, const std::filesystem::path& folder,
                 const Safetensors& adapter, const Encoder& encoder, const Notify& notify, File& file) {
  std::map<std::string_view, Place> places;
  for (const auto& [name, stored] : adapter.tensors()) {
    if (is_vision_tensor(name)) continue;
    const std::optional<Place> place = place_of(plain_name(without_adapter_prefix(name)), architecture);
    if (!place || (place->role != ".lora_A.weight" && place->role != ".lora_B.weight")) {
      refuse({.suggestions = {{"part", "model"}}},
             "{}: holds `{}`, but only plain LoRA outside the experts is exported alone; merge it, with", stored.file,
             without_adapter_prefix(name));
    }
    places.emplace(name, *place);
  }
  const PeftAdapter fits_the_model(folder, model, notify);
  const std::string config_path = saved_file(folder, kAdapterConfigFile);
  const Json config = read_json_file(config_path);
  const PeftSizes size_at = read_peft_sizes(JsonField(config, config_path));

  // Each module's scale goes into its B, since the file has one alpha for all. To llama.cpp, 0 means a scale of 1.
  file.set_text("adapter.type", "lora");
  file.set_number("adapter.lora.alpha", 0);
  for (const auto& [stored_name, place] : places) {
    const StoredTensor& stored = *adapter.find(stored_name);
    const std::string_view name = without_adapter_prefix(stored_name);
    const bool is_b = place.role == ".lora_B.weight";
    Rows rows = is_b ? rows_by_output(stored, place.module, architecture, model.decoder) : rows_of(stored);
    if (is_b) rows.scale = size_at(name.substr(0, name.size() - place.role.size())).scale;
    file.add(make_entry(place.name(is_b ? ".weight.lora_b" : ".weight.lora_a"), stored.shape, encoder.type,
                        {std::move(rows)}, encoder.threads));
  }
}

}  // namespace burnish::gguf
