#include "burnish/export.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "commands/shipment.h"
#include "core/error.h"
#include "data/load.h"
#include "io/notices.h"
#include "platform/files.h"
#include "platform/folder_lock.h"
#include "platform/system.h"
#include "results/making_way.h"
#include "results/prompting/preamble.h"
#include "weights/base_weights.h"
#include "weights/gguf/decoder_settings.h"
#include "weights/gguf/modelfile.h"
#include "weights/gguf/rope_settings.h"
#include "weights/gguf/token_table.h"
#include "weights/gguf/weights.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelfile = "Modelfile";
constexpr std::string_view kMaker = "Burnish";

struct Quantization {
  gguf::Type type;
  int file_type;  ///< llama.cpp's number for a file that is mostly of that type.
};

constexpr auto kQuantizations = std::to_array<Quantization>(
    {{gguf::Type::BF16, 32}, {gguf::Type::F16, 1}, {gguf::Type::Q8, 7}, {gguf::Type::Q4, 2}});

Quantization check_options(const ExportOptions& options) {
  if (options.format != "gguf")
    refuse("`format` is `{}`; choose gguf, or for safetensors use merge-lora", options.format);
  if (options.part != "model" && options.part != "adapter" && options.part != "base")
    refuse("`part` is `{}`; choose model, adapter or base", options.part);
  for (const Quantization& known : kQuantizations) {
    if (name_of(known.type) == options.quantization) return known;
  }
  refuse("`quantization` is `{}`; choose bf16, f16, q8_0 or q4_0, and for another type give llama-quantize a bf16 file",
         options.quantization);
}

std::string file_name(std::string_view part, gguf::Type type) { return fmt::format("{}-{}.gguf", part, name_of(type)); }

/// The model is described before and after merging.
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
  gguf::Architecture architecture;
  gguf::File file;
  gguf::Modelfile modelfile;
};

void start_file(const gguf::Architecture& architecture, std::string_view type, gguf::File& file) {
  file.set_text("general.architecture", architecture.name);
  file.set_text("general.type", type);
  file.set_text("general.quantized_by", kMaker);
}

bool is_burnishs_gguf(const fs::path& path) {
  constexpr size_t kStartBytes = 256;
  std::error_code missing;
  return fs::is_regular_file(path, missing) &&
         MappedFile(path).text().substr(0, kStartBytes).find(kMaker) != std::string::npos;
}

void describe_chat(const Prompting& prompting, const TokenizerFiles& files, const Notify& notify, Description& result) {
  for (const auto& [name, source] : prompting.templates()) {
    if (name != kDefaultTemplate && name != kToolTemplate) continue;
    result.file.set_text("tokenizer.chat_template" + (name == kDefaultTemplate ? "" : "." + name),
                         with_fixed_defaults(source.text));
  }
  const TemplateSource* source = prompting.chat_template();
  result.modelfile.prompt_template =
      source == nullptr ? "{{ .Prompt }}" : gguf::go_template(*source, files, start_of_today());
  if (!result.modelfile.prompt_template)
    notify(fmt::format(
        "{}: its turns are not fixed texts, so the Modelfile has no TEMPLATE and will not work until you write one",
        source->name));
  const std::string_view own_token = result.architecture.ollama_turn_token;
  if (own_token.empty() || (source != nullptr && source->text.find(own_token) != std::string::npos)) return;
  result.modelfile.is_overruled = true;
  notify(
      "Ollama prompts this family in its own chat format whatever a Modelfile says, and this model has another, so "
      "the Modelfile's FROM is a comment; use llama.cpp, or Ollama's raw prompts");
}

/// `folder` holds the weights, whose config.json gets `changes`.
Description describe(Shipment& shipment, const fs::path& folder, const Json::Object& changes, const Notify& notify) {
  const std::string path = folder / "config.json";
  const ModelConfig model = read_model_config(folder, changes);
  const gguf::Architecture architecture(model, path);
  Description result{model, architecture};
  if (model.multimodal) notify("only the text model is exported, without the vision tower");
  start_file(result.architecture, "model", result.file);
  describe_decoder(result.architecture, model, notify, result.file);
  describe_rope(result.architecture, model.decoder, notify, result.file);

  const TokenizerFiles& files = shipment.source().tokenizer();
  std::vector<int32_t> stops = shipment.prompting().stop_tokens(shipment.model());
  std::erase_if(stops, [&](int32_t id) { return id >= model.decoder.vocabulary; });
  describe_tokenizer(result.architecture, files, model.decoder.vocabulary, stops, notify, result.file);
  for (const int32_t id : stops) {
    if (const std::string_view token = files.tokenizer().token(id); !token.empty())
      result.modelfile.stops.emplace_back(token);
  }
  describe_chat(shipment.prompting(), files, notify, result);
  return result;
}

class Exporter {
 public:
  Exporter(const ConfigSource& source, const ExportOptions& options, Observer& observer)
      : part_(options.part),
        quantization_(check_options(options)),
        observer_(observer),
        once_(observer),
        notify_(notices_to(once_)),
        shipment_(source, once_),
        config_(shipment_.config()),
        folder_(options.folder.empty() ? config_.output_dir / kGgufFolder : options.folder) {}

  ExportResult run() {
    ModelSource& source = shipment_.source();
    if (!shipment_.is_adapter() && part_ != "model")
      refuse({.suggestions = {{"part", "model"}}}, "{}: is a whole model, which has no {}; use", config_.base_model,
             part_);
    // What llama.cpp cannot run is refused here, before any weights are fetched or merged.
    const bool merges =
        shipment_.is_adapter() && (part_ == "model" || (part_ == "base" && shipment_.needs_decoded_base()));
    Description description = describe(shipment_, source.base_folder(), config_.model_changes,
                                       merges || part_ == "adapter" ? [](auto&&) {} : notify_);
    observer_.on_status(fmt::format("Exporting {}{}", part_ == "base" ? "the base of " : "", source.description()));
    const FolderLock lock(folder_, notify_);
    if (part_ == "adapter") return export_adapter(std::move(description));
    if (merges) return export_merged();
    source.fetch_weights();
    return export_folder(std::move(description), source.base_folder());
  }

 private:
  gguf::Encoder encoder() const { return {quantization_.type, config_.device.threads}; }

  ExportResult export_merged() {
    const ScratchFolder scratch(folder_ / ".merging");
    shipment_.merge_into(scratch.path(), part_ == "base");
    return export_folder(describe(shipment_, scratch.path(), {}, notify_), scratch.path());
  }

  ExportResult export_folder(Description description, const fs::path& folder) {
    const BaseWeights weights(folder, description.model);
    add_weights(description.architecture, description.model, weights, encoder(), description.file);
    description.modelfile.model = file_name(part_, quantization_.type);
    return save(description);
  }

  ExportResult export_adapter(Description description) {
    const fs::path& folder = shipment_.source().adapter_folder();
    const Safetensors adapter = open_adapter_tensors(folder);
    gguf::File& file = description.file = {};
    start_file(description.architecture, "adapter", file);
    add_adapter(description.architecture, description.model, folder, adapter, encoder(), notify_, file);
    if (!description.architecture.ollama_takes_adapters)
      notify_(
          "Ollama cannot load an adapter for this family, though llama.cpp can; for Ollama, export the whole model");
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
    notify_(fmt::format("the Modelfile starts from {}; export that as the `base` part, or name your own there", name));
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
    std::vector<std::string> users;
    if (is_taken(result.file) && !is_burnishs_gguf(result.file)) users.push_back(name);
    if (part_ != "base") {
      files.add(kModelfile, description.modelfile.text());
      result.modelfile = folder_ / kModelfile;
      if (is_taken(result.modelfile) && !description.modelfile.has_all_of(result.modelfile))
        users.emplace_back(kModelfile);
    }
    keep_aside(files, users, notify_);
    files.commit();
    return result;
  }

  std::string part_;
  Quantization quantization_;
  Observer& observer_;
  NoticesOnce once_;
  Notify notify_;
  Shipment shipment_;
  const RunConfig& config_;
  fs::path folder_;
};

}  // namespace

ExportResult export_model(const ConfigSource& source, const ExportOptions& options, Observer& observer) {
  return Exporter(source, options, observer).run();
}

}  // namespace burnish
