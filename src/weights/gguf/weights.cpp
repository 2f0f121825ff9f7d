#include "weights/gguf/weights.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "nn/decoder.h"
#include "weights/gguf/experts.h"
#include "weights/gguf/layouts.h"
#include "weights/peft_adapter.h"

namespace burnish::gguf {
namespace {

/// Null unless the site is one of the projections of latent attention that come before the scores.
const AttentionSpec* latent_attention_at(const DecoderSpec& decoder, Site site) {
  const auto* attention = site.layer == kNoLayer ? nullptr : decoder.layers[site.layer].find<AttentionSpec>();
  if (attention == nullptr || !attention->latent) return nullptr;
  const LatentSpec& latent = *attention->latent;
  const Path paths[] = {latent.query_down, latent.query_up, latent.key_down, latent.key_up};
  return std::ranges::count(paths, site.path) > 0 ? attention : nullptr;
}

/// llama.cpp has no axis of size 1 in a filter, nor in a shared expert's gate.
Shape shape_of(const StoredTensor& stored) {
  Shape shape = stored.shape;
  if (shape.size() > 1 && shape.end()[-2] == 1 && (shape.size() == 3 || shape[0] == 1)) shape.erase(shape.end() - 2);
  return shape;
}

/// Vectors, filters and routers stay exact.
std::optional<Type> fixed_type_of(const Shape& shape, Site site, const DecoderSpec& decoder) {
  const bool is_exact = shape.size() == 1 || site.path.kind() == Path::Kind::Filter ||
                        (site.layer != kNoLayer && decoder.projection_at(site).is_router);
  return is_exact ? std::optional(Type::F32) : std::nullopt;
}

void add_latent_halves(const StoredTensor& key_up, int layer, const AttentionSpec& attention, int threads, File& file) {
  for (const auto& [half, rows] : {std::pair{'k', rows_of_latent_keys(key_up, attention)},
                                   std::pair{'v', rows_of_latent_values(key_up, attention)}}) {
    const Shape shape = {attention.key_heads, rows.count / attention.key_heads, rows.columns};
    file.add(make_entry(fmt::format("blk.{}.attn_{}_b.weight", layer, half), shape, {rows}, threads));
  }
}

}  // namespace

void add_weights(const Architecture& architecture, const ModelConfig& model, const BaseWeights& weights, int threads,
                 File& file) {
  const DecoderSpec& decoder = model.decoder;
  if (weights.has_packed_matrices())
    refuse("{}: is quantised by bitsandbytes, which GGUF cannot hold; export an unquantised model",
           weights.file().source());
  for (const Parameter& parameter : list_parameters({.decoder = decoder})) {
    const Site site = parameter.site;
    if (site.is_of_experts()) {
      add_experts(decoder, parameter, weights, threads, file);
      continue;
    }
    const StoredTensor& stored = *weights.tensors_of(parameter).front();
    if (const AttentionSpec* attention = latent_attention_at(decoder, site);
        attention != nullptr && site.path == attention->latent.value().key_up) {
      add_latent_halves(stored, site.layer, *attention, threads, file);
      continue;
    }
    const Shape shape = shape_of(stored);
    file.add(make_entry(architecture.name_of(site, parameter.role), shape,
                        {rows_of_parameter(stored, site, architecture, decoder)}, threads,
                        fixed_type_of(shape, site, decoder)));
  }
}

void add_adapter(const Architecture& architecture, const ModelConfig& model, const std::filesystem::path& folder,
                 const Safetensors& adapter, int threads, const Notify& notify, File& file) {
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
    if (site.path == paths::kPerLayerProjection || latent_attention_at(model.decoder, site) != nullptr) {
      refuse({.suggestions = {{"part", "model"}}},
             "{}: adapts `{}`, where llama.cpp ignores an adapter; merge it, with", adapter.source(),
             site.path.last_name());
    }
    const StoredTensor& a = *adapter.find(adapter_tensor_name(spec, {site, Role::LoraA}, layout));
    const StoredTensor& b = *adapter.find(adapter_tensor_name(spec, {site, Role::LoraB}, layout));
    const auto scaled = [factor = scale](int64_t /*row*/, int64_t /*column*/, float value) { return factor * value; };
    const std::string name = architecture.name_of(site);
    file.add(make_entry(name + ".lora_a", a.shape, {with_inputs_in_order(rows_of(a), site, model.decoder)}, threads));
    file.add(make_entry(name + ".lora_b", b.shape,
                        {mapped(rows_by_output(b, site, architecture, model.decoder), scaled)}, threads));
  }
}

}  // namespace burnish::gguf
