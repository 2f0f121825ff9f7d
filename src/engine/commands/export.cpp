#include "burnish/export.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "core/error.h"
#include "data/load.h"
#include "engine/generation/prompt_format.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"
#include "export/modelfile.h"
#include "export/rope_settings.h"
#include "export/token_table.h"
#include "export/weights.h"
#include "io/folder_lock.h"
#include "io/system.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelfile = "Modelfile";

struct Quantization {
  gguf::Type type;
  int file_type;  ///< llama.cpp's number for a file that is mostly of that type.
};

constexpr auto kQuantizations = std::to_array<Quantization>(
    {{gguf::Type::BF16, 32}, {gguf::Type::F16, 1}, {gguf::Type::Q8, 7}, {gguf::Type::Q4, 2}});

Quantization check_options(const ExportOptions& options) {
  if (options.format != "gguf")
    refuse("--format is `{}`; choose gguf, or for safetensors use merge-lora", options.format);
  if (options.part != "model" && options.part != "adapter" && options.part != "base")
    refuse("--part is `{}`; choose model, adapter or base", options.part);
  for (const Quantization& known : kQuantizations) {
    if (name_of(known.type) == options.quantization) return known;
  }
  refuse("--quantization is `{}`; choose bf16, f16, q8_0 or q4_0, and for another type give llama-quantize a bf16 file",
         options.quantization);
}

std::string file_name(std::string_view part, gguf::Type type) { return fmt::format("{}-{}.gguf", part, name_of(type)); }

/// Merging reads the config again, and the model is described before and after it.
class NoticesOnce final : public Observer {
 public:
  explicit NoticesOnce(Observer& observer) : observer_(observer) {}

  void on_notice(std::string_view text) override {
    if (heard_.emplace(text).second) observer_.on_notice(text);
  }
  void on_download(const DownloadReport& report) override { observer_.on_download(report); }

 private:
  Observer& observer_;
  std::set<std::string> heard_;
};

/// Holds the merged model while it is converted. What a killed export left there goes first.
class ScratchFolder {
 public:
  explicit ScratchFolder(fs::path path) : path_(std::move(path)) { remove(); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { remove(); }

  const fs::path& path() const { return path_; }

 private:
  void remove() const noexcept {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path_;
};

/// A file without its weights, and what Ollama needs beside it.
struct Description {
  ModelConfig model;
  const gguf::Architecture* architecture = nullptr;
  gguf::File file;
  gguf::Modelfile modelfile;
};

void describe_chat(const RunConfig& config, const TokenizerFiles& files, const Notify& notify, Description& result) {
  const std::optional<TemplateSource> own = dataset_template(config, files);
  const TemplateSource* source = own ? &*own : files.chat_template();
  if (source == nullptr) {
    result.modelfile.prompt_template = "{{ .Prompt }}";
    return;
  }
  result.file.set_text("tokenizer.chat_template", source->text);
  if (const TemplateSource* for_tools = files.chat_template(true); !own && for_tools != source)
    result.file.set_text("tokenizer.chat_template.tool_use", for_tools->text);
  const Json::Object& settings = config.data.chat_template_kwargs;
  if (!settings.empty())
    notify(fmt::format("a GGUF file cannot hold `chat_template_kwargs`; give llama.cpp --chat-template-kwargs '{}'",
                       Json(settings).dump()));
  result.modelfile.prompt_template =
      gguf::go_template(*source, files, settings, config.data.template_time.value_or(start_of_today()));
  if (!result.modelfile.prompt_template)
    notify(fmt::format("{}: its turns are not fixed texts, so the Modelfile has no TEMPLATE; write one", source->name));
}

Description describe(const RunConfig& config, const fs::path& folder, const fs::path& tokenizer_folder,
                     const Notify& notify) {
  const std::string path = folder / "config.json";
  Description result{.model = read_model_config(folder, config.model_changes)};
  const ModelConfig& model = result.model;
  result.architecture = &gguf::architecture_of(model, path);
  const Json json = read_changed_config(folder, config.model_changes);
  const JsonField text = model.multimodal ? JsonField(json, path)["text_config"] : JsonField(json, path);
  if (model.multimodal) notify("only the text model is exported, without the vision tower");
  result.file.set_text("general.architecture", result.architecture->name);
  result.file.set_text("general.type", "model");
  describe_decoder(*result.architecture, model, text, notify, result.file);
  describe_rope(*result.architecture, model, text, notify, result.file);

  const TokenizerFiles files(tokenizer_folder, config.tokenizer);
  const std::vector<int32_t> stops = PromptFormat(config, files).stop_tokens(model);
  describe_tokenizer(tokenizer_folder, files, model.decoder.vocabulary, stops, notify, result.file);
  for (const int32_t id : stops) {
    if (const std::string_view token = files.tokenizer().token(id); !token.empty())
      result.modelfile.stops.emplace_back(token);
  }
  describe_chat(config, files, notify, result);
  return result;
}

class Exporter {
 public:
  Exporter(const ConfigSource& source, const ExportOptions& options, Observer& observer)
      : source_(source),
        part_(options.part),
        quantization_(check_options(options)),
        observer_(observer),
        once_(observer),
        notify_(notices_to(once_)),
        config_(read_run_config(source, notify_)),
        trained_(config_.lora_model_dir.empty() ? config_.output_dir : config_.lora_model_dir),
        folder_(options.folder.empty() ? config_.output_dir / "gguf" : options.folder) {}

  ExportResult run() {
    if (config_.is_full() && config_.lora_model_dir.empty()) return export_fully_trained();
    const ModelFiles base = find_model(config_, once_);
    const Safetensors adapter = open_adapter_tensors(trained_);
    const fs::path& tokenizer = path_exists(saved_file(trained_, "tokenizer.json")) ? trained_ : base.folder();
    // What llama.cpp cannot run is refused here, before any weights are fetched or merged.
    Description description = describe(config_, base.folder(), tokenizer, part_ == "base" ? notify_ : [](auto&&) {});
    const FolderLock lock(folder_, notify_);
    if (part_ == "adapter") return export_adapter(std::move(description), adapter);
    if (part_ == "model") return export_merged();
    base.fetch_weights();
    return export_folder(std::move(description), base.folder());
  }

 private:
  gguf::Encoder encoder() const { return {quantization_.type, config_.device.threads}; }

  ExportResult export_fully_trained() {
    if (part_ != "model") {
      refuse("{}: without `adapter` a run trains a whole model, which has no --part {}; leave that out",
             config_.settings.place, part_);
    }
    if (!path_exists(trained_ / "config.json")) {
      refuse("{}: {} holds no model; train first, or for an adapter set `lora_model_dir`",
             config_.place_of("output_dir"), trained_.string());
    }
    Description description = describe(config_, trained_, trained_, notify_);
    const FolderLock lock(folder_, notify_);
    return export_folder(std::move(description), trained_);
  }

  ExportResult export_merged() {
    const ScratchFolder scratch(folder_ / ".merging");
    observer_.on_status("Merging the adapter");
    const fs::path merged = merge_lora(source_, once_, scratch.path()).folder;
    return export_folder(describe(config_, merged, merged, notify_), merged);
  }

  ExportResult export_folder(Description description, const fs::path& folder) {
    const BaseWeights weights(folder, description.model);
    add_weights(*description.architecture, description.model, weights.file(), encoder(), description.file);
    description.modelfile.model = file_name(part_, quantization_.type);
    return save(description);
  }

  ExportResult export_adapter(Description description, const Safetensors& adapter) {
    gguf::File& file = description.file = {};
    file.set_text("general.architecture", description.architecture->name);
    file.set_text("general.type", "adapter");
    add_adapter(*description.architecture, description.model, trained_, adapter, encoder(), notify_, file);
    description.modelfile.model = base_file();
    description.modelfile.adapter = file_name(part_, quantization_.type);
    return save(description);
  }

  /// The most exact base that has been exported.
  std::string base_file() const {
    for (const Quantization& known : kQuantizations) {
      if (std::string name = file_name("base", known.type); path_exists(folder_ / name)) return name;
    }
    const std::string name = file_name("base", quantization_.type);
    notify_(fmt::format("the Modelfile starts from {}; write that with --part base, or name your own there", name));
    return name;
  }

  ExportResult save(Description& description) {
    gguf::File& file = description.file;
    file.set_count("general.file_type", quantization_.file_type);
    file.set_count("general.quantization_version", 2);
    const std::string name = file_name(part_, quantization_.type);
    ExportResult result{.file = folder_ / name, .bytes = file.bytes()};
    prepare_output_folder(folder_);
    if (const auto free = free_disk_bytes(folder_); free && *free < result.bytes) {
      refuse("{}: needs {} of disk space, but only {} is free; free some, or choose another `output_dir`",
             result.file.string(), format_bytes(result.bytes), format_bytes(*free));
    }
    observer_.on_status(fmt::format("Writing {}: {} tensors", name, file.tensor_count()));
    FileSet files(folder_);
    files.add(name, [&](OutputFile& output) { file.write(output); });
    if (part_ != "base") {
      files.add(kModelfile, description.modelfile.text());
      result.modelfile = folder_ / kModelfile;
    }
    files.commit();
    return result;
  }

  const ConfigSource& source_;
  std::string part_;
  Quantization quantization_;
  Observer& observer_;
  NoticesOnce once_;
  Notify notify_;
  RunConfig config_;
  fs::path trained_;  ///< The folder of the adapter, or of the fully trained model.
  fs::path folder_;
};

}  // namespace

ExportResult export_model(const ConfigSource& source, const ExportOptions& options, Observer& observer) {
  return Exporter(source, options, observer).run();
}

}  // namespace burnish
