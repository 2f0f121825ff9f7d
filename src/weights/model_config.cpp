#include "weights/model_config.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/error.h"
#include "families/family.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "images/processor.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "weights/bitsandbytes.h"
#include "weights/mxfp4_experts.h"

namespace burnish {
namespace {

struct Unsupported {
  std::string_view key;
  std::string_view advice;
};

/// Settings that must be off, unless they are among a family's own.
constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"attention_dropout", "set it to 0"},
    {"resid_pdrop", "set it to 0"},
    {"output_router_logits", "set it to false, since there is no loss to balance the experts"},
    {"attn_logit_softcapping", "use a model without soft caps"},
    {"final_logit_softcapping", "use a model without soft caps"},
    {"use_bidirectional_attention", "use a causal language model"},
    {"rope_interleaved", "convert the model to transformers' RoPE layout"},
    {"per_layer_config", "use a model whose layers have one size"},
});

void refuse_unsupported(const JsonField& config, const Family& family) {
  for (const auto& [key, advice] : kUnsupported) {
    const JsonField field = config[key];
    if (!is_on(field) || std::ranges::count(family.own_settings, key) > 0) continue;
    const std::string value = field.is<Json::Object>() ? "set" : field.json().dump();
    field.reject(fmt::format("is {}, which Burnish does not support; {}", value, advice));
  }
  if (!config["is_causal"].boolean_or(true)) config["is_causal"].reject("is false; use a causal language model");
  const JsonField code = config["auto_map"]["AutoModelForCausalLM"];
  if (code && (family.own_code.empty() || !code.string().ends_with(family.own_code))) {
    code.reject("names Python code, which Burnish cannot run; remove it if the model is an ordinary one of its type");
  }
}

const Family& family_named(std::string_view model_type) {
  return **std::ranges::find(families(), model_type, &Family::model_type);
}

const Family& find_family(const JsonField& model_type, std::span<const std::string_view> known) {
  if (std::ranges::count(known, model_type.string()) > 0) return family_named(model_type.string());
  model_type.reject(fmt::format("is {}, which Burnish does not support; use a model of type {}",
                                model_type.json().dump(), fmt::join(known, ", ")));
}

const Family& family_of(const JsonField& config) {
  std::vector<std::string_view> known;
  for (const Family* family : families()) known.push_back(family->model_type);
  return find_family(config["model_type"], known);
}

const Family& text_family_of(const JsonField& text, const Family& whole) {
  return text["model_type"] ? find_family(text["model_type"], whole.text_models) : family_named(whole.text_models[0]);
}

/// Ids outside the vocabulary are left out, since the model cannot produce them.
void add_end_tokens(const JsonField& config, ModelConfig& model) {
  for (const JsonField& item : one_or_many(config["eos_token_id"])) {
    const int64_t id = item.integer();
    const auto place = std::ranges::lower_bound(model.end_tokens, id);
    const bool is_new = place == model.end_tokens.end() || *place != id;
    if (is_new && id >= 0 && id < model.decoder.vocabulary) model.end_tokens.insert(place, narrow<int32_t>(id));
  }
}

void erase_key(Json& object, std::string_view key) {
  std::erase_if(*object.get_if<Json::Object>(), [&](const auto& member) { return member.first == key; });
}

/// One RoPE's settings with another scaling, which is null for none. The base and the rotated share stay.
Json with_scaling(const JsonField& parameters, const Json& scaling) {
  Json changed = scaling.is_null() ? Json(Json::Object{{"rope_type", "default"}}) : scaling;
  if (changed.get_if<Json::Object>() == nullptr) return changed;  // It is refused when it is read.
  for (const std::string_view key : {"rope_theta", "partial_rotary_factor"}) {
    if (changed.find(key) == nullptr && parameters[key]) changed.set(key, parameters[key].json());
  }
  return changed;
}

/// A change to RoPE may be in transformers 4's spelling or 5's, and so may the model's own settings.
void change_settings(Json& text, const Json::Object& changes) {
  for (const auto& [key, value] : changes) {
    const JsonField all = JsonField(text, "config.json")["rope_parameters"];
    const bool is_by_layer = all.is<Json::Object>() && all["full_attention"];
    const JsonField rope = is_by_layer ? all["full_attention"] : all;
    const bool is_new_rope = key == "rope_parameters" && value.get_if<Json::Object>() != nullptr;
    if (!rope.is<Json::Object>() || (key != "rope_theta" && key != "rope_scaling" && (!is_new_rope || is_by_layer))) {
      if (is_new_rope) erase_key(text, "rope_scaling");
      if (is_new_rope && value.find("rope_theta") != nullptr) erase_key(text, "rope_theta");
      text.set(key, value);
      continue;
    }
    Json changed = key == "rope_theta" ? rope.json() : with_scaling(rope, value);
    if (key == "rope_theta") changed.set(key, value);
    Json parameters = is_by_layer ? all.json() : changed;
    if (is_by_layer) parameters.set("full_attention", changed);
    text.set("rope_parameters", std::move(parameters));
    erase_key(text, key == "rope_theta" ? "rope_theta" : "rope_scaling");
  }
}

/// Some releases do not say in config.json that they are stored in a way that Burnish cannot read. Their small files
/// show it before any weight is downloaded.
void refuse_unreadable_weights(const std::filesystem::path& folder, std::span<const std::string> tensors,
                               bool expects_fp8) {
  constexpr std::string_view kRemedy = "which Burnish does not read; use the model's original release";
  if (const std::string path = folder / "hf_quant_config.json"; path_exists(path))
    refuse("{}: the weights are quantised by NVIDIA's Model Optimizer, {}", path, kRemedy);
  for (const std::string& name : tensors) {
    if (!expects_fp8 && (name.ends_with(".weight_scale") || name.ends_with(".weight_scale_inv"))) {
      refuse(
          "{}: `{}` shows that the weights are in FP8 or FP4, but config.json does not say how; use the model's "
          "original release",
          folder.string(), name);
    }
    const bool is_of_an_expert = name.find(".experts.") != std::string::npos;
    if (is_of_an_expert && (name.ends_with(".absmax") || name.find("_projs.") != std::string::npos)) {
      refuse("{}: `{}` shows that the experts are in bitsandbytes' or Unsloth's layout, {}", folder.string(), name,
             kRemedy);
    }
  }
}

/// transformers leaves a head that it finds in the files untied. So where config.json ties the head and its text model
/// does not, the files decide, and until they are downloaded the family does.
bool has_own_head(std::span<const std::string> tensors, const Family& whole) {
  if (tensors.empty()) return whole.always_claims_tied_head;
  return std::ranges::any_of(tensors, [](const std::string& name) { return name.ends_with("lm_head.weight"); });
}

/// Settles what config.json leaves open. A file of weights is opened only if the answer depends on it.
void consult_tensor_names(const std::filesystem::path& folder, const JsonField& config, ModelConfig& model) {
  const JsonField text = config["text_config"];
  const JsonField quantization = (config["quantization_config"] ? config : text)["quantization_config"];
  const bool doubts_head = model.multimodal && model.decoder.tied_head && !text["tie_word_embeddings"].boolean_or(true);
  const bool needs_names = doubts_head || names_fp8_method(quantization) || !path_exists(folder / kWeightsFile);
  const std::vector<std::string> tensors = needs_names ? read_tensor_names(folder) : std::vector<std::string>();
  refuse_unreadable_weights(folder, tensors, names_fp8_method(quantization));
  if (doubts_head && has_own_head(tensors, family_named(model.model_type))) model.decoder.tied_head = false;
  model.fp8 = read_fp8_layout(quantization, model.decoder, tensors, model.family->checkpoint_names);
}

}  // namespace

void ModelConfig::add_tower(const std::filesystem::path& folder, const ImageOptions& options) {
  const std::string path = folder / "config.json";
  const auto read_tower = family_named(model_type).read_tower;
  if (read_tower == nullptr) {
    std::vector<std::string_view> seeing;
    for (const Family* one : families()) {
      if (one->read_tower != nullptr) seeing.push_back(one->model_type);
    }
    refuse("{}: {} of type {}; for images, use a model of type {}", path,
           multimodal ? "Burnish does not compute the vision tower of a model" : "there is no vision tower in a model",
           model_type, fmt::join(seeing, ", "));
  }
  const Json config = read_changed_config(folder, changes);
  TowerSpec tower = read_tower(JsonField(config, path), decoder);
  const ImageProcessor processor = ImageProcessor::read(folder, options);
  PatchSpec& patches = tower.patches;
  if (processor.token_side != patches.token_side()) {
    refuse(
        "{}: a token of the vision tower is {} pixels wide, but one of the processor is {}; check that the folder's "
        "files belong together, and leave the patches out of `processor_kwargs`",
        path, patches.token_side(), processor.token_side);
  }
  for (size_t channel = 0; channel < patches.mean.size(); ++channel) {  // ((x - m) / d - n) / e = (x - (m + n d)) / d e
    patches.mean[channel] = processor.mean[channel] + patches.mean[channel] * processor.deviation[channel];
    patches.deviation[channel] *= processor.deviation[channel];
  }
  decoder.tower = std::move(tower);
}

void ModelConfig::fit_to_weights(const std::filesystem::path& folder) {
  if (!family->experts_lie_either_way) return;
  const Safetensors file = Safetensors::open_model(folder);
  const ExpertsSpec& first = decoder.all<ExpertsSpec>().front();
  const Site site{0, first.width != decoder.width ? first.down : first.gate_up};  // A square would not tell.
  const StoredTensor* stored = file.find(tensor_name({.site = site}, find_layout(file)));
  const Projection matrix = decoder.projection_at(site);
  const bool inputs_first = stored != nullptr && stored->shape == Shape{matrix.experts, matrix.inputs, matrix.outputs};
  for (ExpertsSpec& experts : decoder.all<ExpertsSpec>()) experts.inputs_first = inputs_first;
}

ModelConfig parse_model_config(const JsonField& config) {
  const Family& whole = family_of(config);
  const bool multimodal = !whole.text_models.empty();
  const JsonField text = multimodal ? config["text_config"] : config;
  const Family& family = multimodal ? text_family_of(text, whole) : whole;
  refuse_unsupported(config, whole);
  refuse_unsupported(text, family);

  ModelConfig model{.model_type = std::string(whole.model_type), .family = &family, .multimodal = multimodal};
  model.max_positions = size_or(text["max_position_embeddings"], family.default_max_positions, op::kNoWindow);
  model.decoder = family.read(text, model.max_positions);
  if (multimodal) model.decoder.tied_head = config["tie_word_embeddings"].boolean_or(model.decoder.tied_head);
  const JsonField quantization = config["quantization_config"];
  model.mxfp4 = quantization["quant_method"].string_or("") == "mxfp4" && Mxfp4Experts::can_hold(model.decoder);
  if (!model.mxfp4 && !names_fp8_method(quantization))
    model.quantized = read_quantization_config(quantization, model.decoder);
  add_end_tokens(config, model);
  add_end_tokens(text, model);
  return model;
}

Json read_changed_config(const std::filesystem::path& folder, const Json::Object& changes) {
  const std::string path = folder / "config.json";
  Json config = read_json_file(path);
  if (changes.empty()) return config;
  const JsonField whole(config, path);
  const bool is_nested = whole["text_config"].is<Json::Object>();
  Json text = is_nested ? whole["text_config"].json() : config;
  change_settings(text, changes);
  if (!is_nested) return text;
  config.set("text_config", std::move(text));
  return config;
}

ModelConfig read_model_config(const std::filesystem::path& folder, const Json::Object& changes) {
  const Json config = read_changed_config(folder, changes);
  const std::string source = (folder / "config.json").string() + (changes.empty() ? "" : " with `model_config`");
  ModelConfig model = parse_model_config(JsonField(config, source));
  consult_tensor_names(folder, JsonField(config, source), model);
  model.changes = changes;
  add_generation_end_tokens(folder, model);
  return model;
}

void add_generation_end_tokens(const std::filesystem::path& folder, ModelConfig& model) {
  const std::string path = folder / "generation_config.json";
  if (!path_exists(path)) return;
  const Json generation = read_json_file(path);
  add_end_tokens(JsonField(generation, path), model);
}

}  // namespace burnish
