#include "weights/peft_changes.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "families/fields.h"
#include "nn/decoder.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

bool remove_suffix(std::string& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return false;
  name.resize(name.size() - suffix.size());
  return true;
}

/// Takes the tensors whose names do not say all: the experts' adapters, and the tokens' rows. Returns them.
std::set<const StoredTensor*> sort_by_config(const ModelSpec& model, PeftChanges& changes) {
  const NameLayout layout = find_layout(changes.file);
  std::set<const StoredTensor*> taken;
  for (const Parameter& parameter : list_parameters(model)) {
    const auto& [site, role, value, gradient, working] = parameter;
    if (!gradient || (role != Role::TokenRows && !site.is_of_experts())) continue;
    const std::string name = adapter_tensor_name(model, parameter, layout);
    const StoredTensor* tensor = changes.file.find(name);
    if (const Shape shape = stored_shape(model.decoder, parameter); tensor == nullptr || tensor->shape != shape) {
      refuse("{}: has no tensor `{}` of shape {}; check that it belongs with its {} and the base model",
             changes.file.source(), name, describe(shape), kAdapterConfigFile);
    }
    taken.insert(tensor);
    if (role == Role::TokenRows && model.decoder.tied_head) {  // PEFT may save the same again for the head.
      for (const auto& [other, copy] : changes.file.tensors()) {
        if (other.find(".lm_head.token_adapter.") != std::string::npos) taken.insert(&copy);
      }
    }
    if (role == Role::TokenRows) {
      TensorChange& change = changes.by_tensor[module_name(site, kTextLayout) + ".weight"];
      change.token_rows = tensor;
      change.tokens = model.trained_tokens.at(site.path);
      continue;
    }
    TensorChange& change = changes.of_experts[site];
    (role == Role::LoraA ? change.a : change.b) = tensor;
    change.scale = std::ranges::find(model.adapters, site, &AdapterSpec::site)->scale;
    change.experts = model.decoder.projection_at(site).experts;
  }
  return taken;
}

void sort_tensors(const Safetensors& file, const std::set<const StoredTensor*>& taken, const PeftSizes& size_at,
                  std::map<std::string, TensorChange>& changes) {
  for (const auto& [stored_name, tensor] : file.tensors()) {
    if (!is_floating(tensor)) {
      refuse("{}: tensor `{}` has type {}; use an adapter in fp32, fp16 or bf16", tensor.file, stored_name,
             tensor.type_name);
    }
    if (taken.contains(&tensor)) continue;
    std::string name(without_adapter_prefix(stored_name));
    if (remove_suffix(name, ".lora_magnitude_vector") || remove_suffix(name, ".lora_magnitude_vector.weight")) {
      changes[plain_name(name + ".weight")].magnitudes = &tensor;
      continue;
    }
    const bool is_a = remove_suffix(name, ".lora_A.weight");
    const bool is_b = !is_a && remove_suffix(name, ".lora_B.weight");
    if (!is_a && !is_b) {
      // When PEFT saves the embedding and the head whole, it keeps the names of their wrappers' parts.
      if (name.ends_with(".original_module.weight")) continue;
      if (remove_suffix(name, ".token_adapter.base_layer.weight") || remove_suffix(name, ".base_layer.weight") ||
          remove_suffix(name, ".modules_to_save.weight"))
        name += ".weight";
      changes[plain_name(name)].replacement = &tensor;
      continue;
    }
    const AdapterSpec size = size_at(name);
    if (tensor.shape.size() != 2 || tensor.shape[is_a ? 0 : 1] != size.rank) {
      refuse("{}: tensor `{}` has shape {}, but {} gives it rank {}; check that the two belong together", tensor.file,
             stored_name, describe(tensor.shape), kAdapterConfigFile, size.rank);
    }
    TensorChange& change = changes[plain_name(name + ".weight")];
    (is_a ? change.a : change.b) = &tensor;
    change.scale = size.scale;
  }
}

/// PEFT only warns of a tensor that is missing or left over, and would then merge something else.
void check_is_whole(const PeftChanges& changes, const Lora& lora, const DecoderSpec& decoder) {
  const auto reject = [&](std::string_view problem, std::string_view name) {
    refuse("{}: {} `{}`; check that it belongs with its {}", changes.file.source(), problem, name, kAdapterConfigFile);
  };
  std::set<Site> targets;
  for (const Lora::Module& module : lora.modules) targets.insert(module.site);
  for (const Site site : decoder.projection_sites()) {
    if (site.is_of_experts()) continue;
    const std::string name = module_name(site, kTextLayout) + ".weight";
    const auto found = changes.by_tensor.find(name);
    const bool is_changed = found != changes.by_tensor.end();
    if (targets.contains(site) && !is_changed) reject("lacks the adapter of", name);
    if (!targets.contains(site) && is_changed && found->second.a != nullptr)
      reject("has an unexpected adapter of", name);
  }
  for (const auto& [name, change] : changes.by_tensor) {
    if ((change.a == nullptr) != (change.b == nullptr)) reject("lacks half of the adapter of", name);
    if ((lora.dora && change.a != nullptr) != (change.magnitudes != nullptr))
      reject(lora.dora ? "lacks part of the DoRA adapter of" : "has unexpected magnitudes for", name);
  }
}

}  // namespace

PeftChanges read_peft_changes(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify) {
  PeftChanges changes{.file = open_adapter_tensors(folder)};
  const std::string path = saved_file(folder, kAdapterConfigFile);
  Json json = read_json_file(path);
  const JsonField config(json, path);
  for (const JsonField& module : one_or_many(config["modules_to_save"])) {
    const auto is_its = [&](const auto& entry) { return entry.first.find(module.string() + ".") != std::string::npos; };
    if (std::ranges::any_of(changes.file.tensors(), is_its)) continue;
    notify(fmt::format("{}: `modules_to_save` names `{}`, but the adapter holds nothing of it", path, module.string()));
  }
  if (config["modules_to_save"]) json.set("modules_to_save", {});  // Only training must refuse any.
  const Lora lora = parse_peft_config(config, model.decoder, changes.file, notify);
  sort_tensors(changes.file, sort_by_config(lora.applied_to(model.decoder), changes), read_peft_sizes(config),
               changes.by_tensor);
  check_is_whole(changes, lora, model.decoder);
  return changes;
}

}  // namespace burnish
