#include "families/model_config.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "families/bitsandbytes.h"
#include "families/families.h"
#include "families/fields.h"
#include "families/mxfp4_experts.h"
#include "io/files.h"

namespace burnish {
namespace {

struct Unsupported {
  std::string_view key;
  std::string_view advice;
};

/// Settings that must be off, in any family.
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
    if (!is_on(field)) continue;
    const std::string value = field.is<Json::Object>() ? "set" : field.json().dump();
    field.reject(fmt::format("is {}, which Burnish does not support; {}", value, advice));
  }
  if (!config["is_causal"].boolean_or(true)) config["is_causal"].reject("is false; use a causal language model");
  const JsonField code = config["auto_map"]["AutoModelForCausalLM"];
  if (code && (family.own_code.empty() || !code.string().ends_with(family.own_code))) {
    code.reject("names Python code, which Burnish cannot run; remove it if the model is an ordinary one of its type");
  }
}

const Family& find_family(const JsonField& model_type) {
  std::string known;
  for (const Family& family : families()) {
    if (family.model_type == model_type.string()) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  model_type.reject(
      fmt::format("is {}, which Burnish does not support; use a model of type {}", model_type.json().dump(), known));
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

}  // namespace

ModelConfig parse_model_config(const JsonField& config) {
  const Family& family = find_family(config["model_type"]);
  const JsonField text = family.multimodal ? config["text_config"] : config;
  refuse_unsupported(config, family);
  refuse_unsupported(text, family);

  ModelConfig model{.model_type = std::string(family.model_type), .multimodal = family.multimodal};
  model.max_positions = size_or(text["max_position_embeddings"], family.default_max_positions, op::kNoWindow);
  model.decoder = family.read(text, model.max_positions);
  model.decoder.tied_head = config["tie_word_embeddings"].boolean_or(model.decoder.tied_head);
  const JsonField quantization = config["quantization_config"];
  model.mxfp4 = quantization["quant_method"].string_or("") == "mxfp4" && Mxfp4Experts::can_hold(model.decoder);
  if (!model.mxfp4) model.quantized = read_quantization_config(quantization, model.decoder);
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
  for (const auto& [key, value] : changes) text.set(key, value);
  if (!is_nested) return text;
  config.set("text_config", std::move(text));
  return config;
}

ModelConfig read_model_config(const std::filesystem::path& folder, const Json::Object& changes) {
  const Json config = read_changed_config(folder, changes);
  const std::string source = (folder / "config.json").string() + (changes.empty() ? "" : " with `model_config`");
  ModelConfig model = parse_model_config(JsonField(config, source));
  model.changes = changes;
  if (const std::string path = folder / "generation_config.json"; path_exists(path)) {
    const Json generation = read_json_file(path);
    add_end_tokens(JsonField(generation, path), model);
  }
  return model;
}

}  // namespace burnish
