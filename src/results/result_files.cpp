#include "results/result_files.h"

#include <algorithm>
#include <array>

#include "families/fields.h"
#include "platform/files.h"
#include "platform/hash.h"
#include "text/tool_habits.h"
#include "weights/model_files.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// The base's settings, with every token that ends an answer. As in transformers, a new EOS goes before the old ones.
Json generation_config(const fs::path& base, const ModelConfig& model, const std::vector<int32_t>& stop_tokens) {
  const std::string path = base / kGenerationConfigFile;
  Json settings = path_exists(path) ? read_json_file(path) : Json(Json::Object());
  const JsonField own(settings, path);
  own.members();  // Refuses anything but an object.

  Json::Array ends;
  const auto add = [&](int64_t id) {
    if (std::ranges::count(ends, Json(id)) == 0) ends.emplace_back(id);
  };
  if (const auto changed = model.changed_tokens.find("eos_token_id"); changed != model.changed_tokens.end())
    add(changed->second);
  for (const JsonField& id : one_or_many(own["eos_token_id"])) add(id.integer());
  for (const int32_t id : stop_tokens) add(id);
  for (const auto& [key, id] : model.changed_tokens) settings.set(key, id);
  if (!ends.empty()) settings.set("eos_token_id", ends.size() == 1 ? ends.front() : Json(ends));
  // With this, transformers would make the settings again from config.json.
  std::erase_if(*settings.get_if<Json::Object>(), [](const auto& one) { return one.first == "_from_model_config"; });
  return settings;
}

/// transformers 5 lets a family's class rebuild the pipeline, which then is not that of tokenizer.json. llama.cpp's
/// converter, though, knows Phi-4 from Phi-3 only by its class.
std::string_view class_for(const TokenizerFiles& files, const ModelConfig& model, ResultFiles::Kind kind) {
  const bool is_phi4 = model.model_type == "phi3" && files.tokenizer_class() == "GPT2Tokenizer";
  return is_phi4 && kind == ResultFiles::Kind::WholeModel ? "GPT2Tokenizer" : kPlainTokenizerClass;
}

/// Qwen's limits of an image's area have two names each. Some releases of transformers go by one, and some by the
/// other.
void change_image_settings(const JsonField& changes, Json& settings) {
  const Json before = settings;
  const JsonField stored(before, "the processor's settings");
  for (const auto& [key, value] : changes.members()) {
    if (value && key != "backend" && key != "trust_remote_code" && key != "use_fast") settings.set(key, value.json());
  }
  const auto in_size = [](const JsonField& all, std::string_view key) {
    return all["size"].is<Json::Object>() ? all["size"][key] : all[key];
  };
  Json size;
  for (const auto& [key, edge] : {std::pair{"min_pixels", "shortest_edge"}, {"max_pixels", "longest_edge"}}) {
    const std::array places = {changes[key], in_size(changes, edge), in_size(changes, key),
                               stored[key],  in_size(stored, edge),  in_size(stored, key)};
    const auto* area = std::ranges::find_if(places, [](const JsonField& place) { return static_cast<bool>(place); });
    if (area == places.end()) continue;
    size.set(edge, area->json());
    settings.set(key, area->json());
  }
  if (!size.is_null()) settings.set("size", std::move(size));
}

/// A processor's file, with which other programs size images as `processor_kwargs` had training do.
std::string processor_file(const fs::path& path, const ImageOptions& options) {
  if (options.processor_kwargs.empty() || path.filename().string().starts_with("video_"))
    return std::string(MappedFile(path).text());
  const Json changes = parse_json(options.processor_kwargs, "processor_kwargs");
  Json file = read_json_file(path);
  if (path.filename() == "preprocessor_config.json") {
    change_image_settings(JsonField(changes, "processor_kwargs"), file);
  } else if (const JsonField nested = JsonField(file, path)["image_processor"]) {
    Json settings = nested.json();
    change_image_settings(JsonField(changes, "processor_kwargs"), settings);
    file.set("image_processor", std::move(settings));
  }
  return file.dump(2) + '\n';
}

bool saw_images(const ModelSource& source, const ModelConfig& model) {
  return model.decoder.tower || (source.record() && source.record()->saw_images);
}

/// Unlike RunConfig::is_overridden, it also sees an option that unsets the key.
bool is_option(const RunConfig& config, std::string_view key) {
  return std::ranges::any_of(config.settings.children,
                             [&](const Setting& one) { return one.key == key && one.place == config.overrides_place; });
}

}  // namespace

ResultFiles::ResultFiles(ModelSource& source, const ModelConfig& model, const Prompting& prompting, Kind kind) {
  const fs::path& base = source.base_folder();
  const TokenizerFiles& tokenizer = source.tokenizer();
  const auto add_json = [&](std::string_view name, const Json& json) {
    files_.push_back({std::string(name), json.dump(2) + '\n'});
  };
  // An adapter's tokenizer no longer has its family's class.
  files_ = tokenizer.output_files(prompting.templates(), class_for(source.base_tokenizer_or_own(), model, kind));
  add_json(kGenerationConfigFile, generation_config(base, model, prompting.stop_tokens(model)));
  if (kind == Kind::Adapter && !model.changes.empty())
    add_json(kBaseConfigFile, read_changed_config(base, model.changes));
  if (const fs::path pieces = base / "tokenizer.model"; kind == Kind::WholeModel && path_exists(pieces))
    files_.push_back({pieces.filename(), read_file(pieces)});  // Converters need it for Gemma 3 and Phi-3.
  if (kind == Kind::Adapter && !saw_images(source, model)) return;
  for (const std::string_view name : kProcessorFiles) {
    if (const fs::path path = saved_file(base, name); path_exists(path))
      files_.push_back({std::string(name), processor_file(path, source.config().data.images)});
  }
}

int64_t ResultFiles::bytes() const {
  int64_t total = 0;
  for (const TokenizerFile& file : files_) total += std::ssize(file.content);
  return total;
}

void ResultFiles::add_to(FileSet& files) const {
  for (const TokenizerFile& file : files_) files.add(file.name, file.content);
}

ResultRecord record_of_training(const RunConfig& config, ModelSource& source, const ModelConfig& model,
                                const Prompting& prompting) {
  ResultRecord record{.base = source.fingerprint(),
                      .base_name = hash_of(config.base_model),
                      .base_revision = path_exists(config.base_model) ? "" : source.base_folder().filename(),
                      .base_came_quantized = !model.quantized.empty(),
                      .quantization = config.quantization,
                      .model_changes = config.model_changes,
                      .embeddings_in_32s = config.embeddings_in_32s,
                      .start_was_option = is_option(config, "lora_model_dir"),
                      .had_reference = config.preference.has_reference(),
                      .has_prompting = true,
                      .variables = prompting.variables(),
                      .is_single_turn = prompting.is_single_turn(),
                      .tool_habits = prompting.tool_habits(),
                      .saw_images = saw_images(source, model),
                      .images = config.data.images};
  if (source.record()) add_tool_habits(source.record()->tool_habits, record.tool_habits);
  if (const fs::path& start = source.adapter_folder(); !start.empty())
    record.start = {StartingAdapter::weights_of(start), StartingAdapter::place_of(start, config.output_dir)};
  const TemplateSource* used = source.tokenizer().chat_template();
  const TemplateSource* saved = prompting.chat_template();
  if (used != nullptr && saved != nullptr && used->name != saved->name) record.replaced_template = used->text;
  return record;
}

ResultRecord record_of_copy(const RunConfig& config, ModelSource& source, const ModelConfig& model,
                            const Prompting& prompting) {
  ResultRecord record = record_of_training(config, source, model, prompting);
  record.had_reference = false;
  const std::optional<ResultRecord>& original = source.record();
  if (original && original->has_prompting) record.replaced_template = original->replaced_template;
  return record;
}

}  // namespace burnish
