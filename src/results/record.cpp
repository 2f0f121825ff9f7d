#include "results/record.h"

#include <algorithm>
#include <array>

#include "io/json_field.h"
#include "platform/files.h"
#include "platform/hash.h"
#include "results/inspection.h"
#include "text/tool_spelling.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

Json::Object object_or_empty(const JsonField& field) {
  if (!field) return {};
  field.members();  // Refuses anything else.
  return *field.json().get_if<Json::Object>();
}

constexpr std::array<std::string_view, 3> kResamplings = {"bilinear", "bicubic", "lanczos"};

ImageOptions read_image_options(const JsonField& field) {
  ImageOptions options;
  if (const Json::Object changes = object_or_empty(field["processor_kwargs"]); !changes.empty())
    options.processor_kwargs = Json(changes).dump();
  const JsonField size = field["size"];
  if (!size) return options;
  const auto side = [&](std::string_view key) { return static_cast<int32_t>(size[key].integer_in(1, 1 << 24)); };
  options.size = {.height = side("height"), .width = side("width")};
  options.keeps_shape = size["keeps_shape"].boolean();
  const auto* resampling = std::ranges::find(kResamplings, size["resampling"].string());
  if (resampling == kResamplings.end()) size["resampling"].reject("must be bilinear, bicubic or lanczos");
  options.resampling = static_cast<Resampling>(resampling - kResamplings.begin());
  return options;
}

Json image_options_to_json(const ImageOptions& options) {
  Json json = Json::Object();
  if (!options.processor_kwargs.empty())
    json.set("processor_kwargs", parse_json(options.processor_kwargs, "processor_kwargs"));
  if (!options.size) return json;
  json.set("size", Json::Object{{"height", options.size->height},
                                {"width", options.size->width},
                                {"keeps_shape", options.keeps_shape},
                                {"resampling", kResamplings.at(static_cast<size_t>(options.resampling))}});
  return json;
}

ResultRecord read_result(const JsonField& result) {
  const JsonField quantization = result["quantization"];
  ResultRecord record{.base = result["base"].string(),
                      .base_name = result["base_name"].string(),
                      .base_revision = result["base_revision"].string_or(""),
                      .base_came_quantized = result["base_came_quantized"].boolean(),
                      .quantization = {.bits = static_cast<int>(quantization["bits"].integer_in(0, 8)),
                                       .nested = quantization["nested"].boolean(),
                                       .experts = quantization["experts"].boolean()},
                      .model_changes = object_or_empty(result["model_config"]),
                      .embeddings_in_32s = result["embeddings_in_32s"].boolean(),
                      .start_was_option = result["start_was_option"].boolean_or(false),
                      .had_reference = result["had_reference"].boolean(),
                      .has_prompting = true,
                      .variables = object_or_empty(result["variables"]),
                      .is_single_turn = result["is_single_turn"].boolean(),
                      .replaced_template = result["replaced_template"].string_or(""),
                      .saw_images = static_cast<bool>(result["images"]),
                      .images = read_image_options(result["images"])};
  if (const JsonField start = result["start"]) record.start = {start["weights"].string(), start["place"].string()};
  if (const JsonField habits = result["tool_habits"]) {
    for (const JsonField& habit : habits.items()) add_tool_habits({habit.string()}, record.tool_habits);
  }
  return record;
}

/// Format 1 has only the run's identity, from which most follows.
ResultRecord read_run(const JsonField& run) {
  const JsonField settings = run["settings"];
  const bool in_4_bits = settings["load_in_4bit"].boolean_or(false);
  const std::string method = settings["rl"].string_or("");
  ResultRecord record{.base = run["model"].string(),
                      .base_came_quantized = true,  // It may have.
                      .quantization = {.nested = !in_4_bits || settings["bnb_4bit_use_double_quant"].boolean_or(true),
                                       .experts = settings["quantize_moe_experts"].boolean_or(false)},
                      .model_changes = object_or_empty(settings["model_config"]),
                      .embeddings_in_32s = settings["resize_token_embeddings_to_32x"].boolean_or(false),
                      .had_reference = method == "dpo" || method == "kto"};
  if (in_4_bits) record.quantization.bits = 4;
  if (settings["load_in_8bit"].boolean_or(false)) record.quantization.bits = 8;
  // "unset", "set", or "the adapter 0123abcd".
  if (const std::string start = settings["lora_model_dir"].string_or("unset"); start != "unset")
    record.start = {.weights = start == "set" ? "" : start.substr(start.rfind(' ') + 1)};
  return record;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

std::string StartingAdapter::weights_of(const fs::path& folder) {
  const fs::path file = saved_file(folder, kAdapterFile);
  return path_exists(file) ? hash_of(MappedFile(file).text()) : "";
}

std::string StartingAdapter::place_of(const fs::path& folder, const fs::path& output_dir) {
  const auto whole = [](const fs::path& path) { return fs::absolute(with_parent(path)).lexically_normal(); };
  return hash_of(whole(folder).lexically_relative(whole(output_dir)).string());
}

Json to_json(const ResultRecord& record) {
  const auto& [bits, nested, experts] = record.quantization;
  const std::optional<StartingAdapter>& start = record.start;
  Json json =
      Json::Object{{"base", record.base},
                   {"base_name", record.base_name},
                   {"base_revision", text_or_null(record.base_revision)},
                   {"base_came_quantized", record.base_came_quantized},
                   {"quantization", Json::Object{{"bits", bits}, {"nested", nested}, {"experts", experts}}},
                   {"model_config", record.model_changes},
                   {"embeddings_in_32s", record.embeddings_in_32s},
                   {"start", start ? Json(Json::Object{{"weights", start->weights}, {"place", start->place}}) : Json()},
                   {"start_was_option", record.start_was_option},
                   {"had_reference", record.had_reference},
                   {"variables", record.variables},
                   {"is_single_turn", record.is_single_turn},
                   {"replaced_template", text_or_null(record.replaced_template)}};
  if (!record.tool_habits.empty()) json.set("tool_habits", to_json(record.tool_habits));
  if (record.saw_images) json.set("images", image_options_to_json(record.images));
  return json;
}

std::optional<ResultRecord> read_record(const Manifest& manifest, const fs::path& folder) {
  const JsonField root(manifest.content, (folder / kManifestFile).string());
  if (root["result"]) return read_result(root["result"]);
  if (root["run"]) return read_run(root["run"]);
  return std::nullopt;
}

std::optional<ResultRecord> record_in(const fs::path& folder) {
  const std::optional<Manifest> manifest = sound_manifest(folder);
  return manifest ? read_record(*manifest, folder) : std::nullopt;
}

}  // namespace burnish
