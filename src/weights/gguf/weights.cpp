#include "weights/gguf/weights.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "nn/decoder.h"
#include "weights/gguf/experts.h"
#include "weights/peft_adapter.h"

namespace burnish::gguf {
namespace {

const AttentionSpec* attention_at(const DecoderSpec& decoder, Site site) {
  return site.layer == kNoLayer ? nullptr : decoder.layers[site.layer].find<AttentionSpec>();
}

/// For a tensor with a row, or an element, for each output of the module.
Rows rows_by_output(const StoredTensor& stored, Site site, const Architecture& architecture,
                    const DecoderSpec& decoder) {
  const AttentionSpec* attention = attention_at(decoder, site);
  const bool is_reordered = architecture.adjacent_pairs && attention != nullptr &&
                            (site.path == attention->qkv.at(0) || site.path == attention->qkv.at(1));
  return is_reordered ? with_pairs_adjacent(stored, attention->head_size) : rows_of(stored);
}

Rows rows_of_gains(const StoredTensor& stored, Site site, const Architecture& architecture,
                   const DecoderSpec& decoder) {
  const AttentionSpec* attention = attention_at(decoder, site);
  Rows rows = rows_of(stored);
  rows.offset = decoder.norm_gain_offset;
  if (attention != nullptr && site.path == attention->query_norm) rows.scale = architecture.own.query_gain_scale;
  return rows;
}

/// Vectors and routers stay exact. Four bits cost most in the head, so that gets eight.
Type type_of(const StoredTensor& stored, Site site, const DecoderSpec& decoder, Type wanted) {
  if (stored.shape.size() == 1) return Type::F32;
  if (site.layer != kNoLayer) return decoder.projection_at(site).is_router ? Type::F32 : wanted;
  const bool is_head = site.path == paths::kHead || decoder.tied_head;
  return is_head && wanted == Type::Q4 ? Type::Q8 : wanted;
}

}  // namespace

void add_weights(const Architecture& architecture, const ModelConfig& model, const BaseWeights& weights,
                 const Encoder& encoder, File& file) {
  const DecoderSpec& decoder = model.decoder;
  if (weights.has_packed_matrices())
    refuse("{}: is quantised by bitsandbytes, which GGUF cannot hold; export an unquantised model",
           weights.file().source());
  for (const Parameter& parameter : list_parameters({.decoder = decoder})) {
    const Site site = parameter.site;
    if (site.is_of_experts()) {
      add_experts(decoder, parameter, weights, encoder, file);
      continue;
    }
    const StoredTensor& stored = *weights.tensors_of(parameter).front();
    Rows rows = (site.is_norm() ? rows_of_gains : rows_by_output)(stored, site, architecture, decoder);
    file.add(make_entry(architecture.name_of(site) + (parameter.role == Role::Bias ? ".bias" : ".weight"), stored.shape,
                        type_of(stored, site, decoder, encoder.type), {std::move(rows)}, encoder.threads));
  }
}

void add_adapter(const Architecture& architecture, const ModelConfig& model, const std::filesystem::path& folder,
                 const Safetensors& adapter, const Encoder& encoder, const Notify& notify, File& file) {
  for (const auto& [name, stored] : adapter.tensors()) {
    const bool is_low_rank = name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight");
    if (is_vision_tensor(name) || (is_low_rank && name.find(".experts.") == std::string::npos)) continue;
    refuse({.suggestions = {{"part", "model"}}},
           "{}: holds `{}`, but only plain LoRA outside the experts is exported alone; merge it, with", stored.file,
           without_adapter_prefix(name));
  }
  const ModelSpec spec = PeftAdapter(folder, model, notify).lora().applied_to(model.decoder);
  const NameLayout layout = find_layout(adapter);

  // Each module's scale goes into its B, since the file has one alpha for all. To llama.cpp, 0 means a scale of 1.
  file.set_text("adapter.type", "lora");
  file.set_number("adapter.lora.alpha", 0);
  for (const auto& [site, rank, scale] : spec.adapters) {
    const StoredTensor& a = *adapter.find(adapter_tensor_name(spec, {site, Role::LoraA}, layout));
    const StoredTensor& b = *adapter.find(adapter_tensor_name(spec, {site, Role::LoraB}, layout));
    Rows scaled = rows_by_output(b, site, architecture, model.decoder);
    scaled.scale = scale;
    const std::string name = architecture.name_of(site);
    file.add(make_entry(name + ".weight.lora_a", a.shape, encoder.type, {rows_of(a)}, encoder.threads));
    file.add(make_entry(name + ".weight.lora_b", b.shape, encoder.type, {std::move(scaled)}, encoder.threads));
  }
}

}  // namespace burnish::gguf
