#include "commands/export.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

#include <fmt/format.h>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "commands/export_projector.h"
#include "core/error.h"
#include "data/load.h"
#include "io/notices.h"
#include "platform/files.h"
#include "platform/folder_lock.h"
#include "platform/system.h"
#include "results/making_way.h"
#include "results/manifest.h"
#include "results/prompting/preamble.h"
#include "weights/base_weights.h"
#include "weights/gguf/decoder_settings.h"
#include "weights/gguf/modelfile.h"
#include "weights/gguf/quantization.h"
#include "weights/gguf/rope_settings.h"
#include "weights/gguf/token_table.h"
#include "weights/gguf/tool_template.h"
#include "weights/gguf/weights.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMaker = "Burnish";

using gguf::Quantization;

/// Each once, in the order of the list.
std::vector<Quantization> quantizations_in(std::string list) {
  std::erase(list, ' ');
  for (char& letter : list) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::vector<Quantization> chosen;
  for (size_t first = 0; first <= list.size();) {
    const std::string name = list.substr(first, list.find(',', first) - first);
    const auto known = std::ranges::find(gguf::quantizations(), name, &Quantization::name);
    if (known == gguf::quantizations().end()) {
      refuse(
          "`quantization` is `{}`; choose bf16, f16, q8_0, q6_k, q5_k_m, q4_k_m or q4_0, and for another type give "
          "llama-quantize a bf16 file",
          name);
    }
    if (std::ranges::count(chosen, name, &Quantization::name) == 0) chosen.push_back(*known);
    first += name.size() + 1;
  }
  return chosen;
}

std::string file_name(std::string_view part, const Quantization& quantization) {
  return fmt::format("{}-{}.gguf", part, quantization.name);
}

/// It has no type, since it serves the part's files of every type.
std::string projector_name(std::string_view part) { return fmt::format("{}{}.gguf", gguf::kProjectorPrefix, part); }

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
  std::optional<gguf::File> projector;
};

gguf::File start_file(std::string_view architecture, std::string_view type) {
  gguf::File file;
  file.set_text("general.architecture", architecture);
  file.set_text("general.type", type);
  file.set_text("general.quantized_by", kMaker);
  return file;
}

bool is_burnishs_gguf(const fs::path& path) {
  constexpr size_t kStartBytes = 256;
  std::error_code missing;
  return fs::is_regular_file(path, missing) &&
         MappedFile(path).text().substr(0, kStartBytes).find(kMaker) != std::string::npos;
}

/// Replaces the Modelfile's template by one with tools, if Ollama can then prompt as training did.
void describe_tools(Shipment& shipment, const Notify& notify, gguf::Modelfile& modelfile) {
  const Prompting& prompting = shipment.prompting();
  ToolHabits habits = prompting.tool_habits();
  if (const auto& record = shipment.source().record()) add_tool_habits(record->tool_habits, habits);
  const ToolSpelling spelling = spelling_of(habits);
  const TemplateSource& source = *prompting.chat_template(true);
  const gguf::ToolTurns turns = gguf::find_tool_turns(*prompting.chat_template(), source, shipment.source().tokenizer(),
                                                      spelling, start_of_today());
  if (!turns.takes_tools) return;
  if (turns.refusal.empty() && spelling.loss.empty()) {
    modelfile.prompt_template = gguf::go_template_with_tools(turns, spelling);
    return;
  }
  notify(fmt::format("the Modelfile takes no tools, since {} {}; for tools, use llama-server or `burnish serve`",
                     turns.refusal.empty() ? "those of training" : "the chat template",
                     turns.refusal.empty() ? spelling.loss : turns.refusal));
}

void describe_chat(Shipment& shipment, const Notify& notify, Description& result) {
  const Prompting& prompting = shipment.prompting();
  const TokenizerFiles& files = shipment.source().tokenizer();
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
  if (own_token.empty() && source != nullptr && result.modelfile.prompt_template)
    describe_tools(shipment, notify, result.modelfile);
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
  Description result{model, architecture, start_file(architecture.name, "model")};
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
  describe_chat(shipment, notify, result);
  return result;
}

class Exporter {
 public:
  Exporter(Shipment& shipment, const ExportOptions& options, Observer& observer, Notify notify, bool keeps_edits)
      : part_(options.part),
        quantizations_(quantizations_in(options.quantization)),
        keeps_edits_(keeps_edits),
        observer_(observer),
        notify_(std::move(notify)),
        shipment_(shipment),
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
    ProjectorExport projector(shipment_, description.architecture, notify_);
    if (part_ == "adapter") projector.check_adapter_can_go_alone();
    observer_.on_status(fmt::format("Exporting {}{}", part_ == "base" ? "the base of " : "", source.description()));
    const FolderLock lock(folder_, notify_);
    if (part_ == "adapter") return export_adapter(std::move(description), projector);
    if (merges) return export_merged(projector);
    source.fetch_weights();
    return export_folder(std::move(description), source.base_folder(), projector);
  }

 private:
  ExportResult export_merged(ProjectorExport& projector) {
    const ScratchFolder scratch(folder_ / ".merging");
    shipment_.merge_into(scratch.path(), part_ == "base");
    return export_folder(describe(shipment_, scratch.path(), {}, notify_), scratch.path(), projector);
  }

  ExportResult export_folder(Description description, const fs::path& folder, ProjectorExport& projector) {
    description.model.fit_to_weights(folder);
    const BaseWeights weights(folder, description.model);
    add_weights(description.architecture, description.model, weights, config_.device.threads, description.file);
    description.modelfile.model = file_name(part_, quantizations_.back());
    if (gguf::File file = start_file("clip", "mmproj");
        projector.add_to(file, description.file, folder, description.model))
      description.projector = std::move(file);
    if (projector.is_needed()) description.modelfile.projector = projector_name(part_);
    const ExportResult result = save(description);
    projector.advise(projector_name(part_));
    return result;
  }

  ExportResult export_adapter(Description description, const ProjectorExport& projector) {
    const fs::path& folder = shipment_.source().adapter_folder();
    const Safetensors adapter = open_adapter_tensors(folder);
    gguf::File& file = description.file = start_file(description.architecture.name, "adapter");
    add_adapter(description.architecture, description.model, folder, adapter, config_.device.threads, notify_, file);
    if (!description.architecture.ollama_takes_adapters)
      notify_(
          "Ollama cannot load an adapter for this family, though llama.cpp can; for Ollama, export the whole model");
    description.modelfile.model = base_file();
    description.modelfile.adapter = file_name(part_, quantizations_.back());
    if (projector.is_needed()) description.modelfile.projector = projector_name("base");
    const ExportResult result = save(description);
    projector.advise(projector_name("base"));
    return result;
  }

  /// The most exact base that has been exported.
  std::string base_file() const {
    for (const Quantization& known : gguf::quantizations()) {
      if (std::string name = file_name("base", known); path_exists(folder_ / name)) return name;
    }
    const std::string name = file_name("base", quantizations_.back());
    notify_(fmt::format("the Modelfile starts from {}; export that as the `base` part, or name your own there", name));
    return name;
  }

  static gguf::File in_types(const Description& description, const Quantization& quantization) {
    gguf::File file = description.file;
    file.set_count("general.file_type", quantization.file_type);
    file.set_count("general.quantization_version", 2);
    choose_types(quantization, description.architecture, description.model.decoder, file);
    return file;
  }

  /// Earlier files of other types must not be left beside a projector that is not theirs.
  void keep_other_towers_models_aside(FileSet& files) const {
    std::vector<std::string> names;
    for (const Quantization& known : gguf::quantizations()) {
      std::string name = file_name(part_, known);
      if (std::ranges::count(files.digests(), name, &FileDigest::name) == 0 && is_burnishs_gguf(folder_ / name))
        names.push_back(std::move(name));
    }
    const std::string projector = projector_name(part_);
    if (names.empty() || !is_burnishs_gguf(folder_ / projector) ||
        matches_digest(folder_ / projector, *std::ranges::find(files.digests(), projector, &FileDigest::name)))
      return;
    names.push_back(projector);
    keep_aside(files, names, notify_, "an earlier export, which has another vision tower,");
  }

  ExportResult save(const Description& description) {
    ExportResult result;
    int64_t all_bytes = description.projector ? description.projector->bytes() : 0;
    for (const Quantization& quantization : quantizations_) {
      result.file = result.files.emplace_back(folder_ / file_name(part_, quantization));
      result.bytes = in_types(description, quantization).bytes();
      all_bytes += result.bytes;
    }
    prepare_output_folder(folder_);
    if (const auto free = free_disk_bytes(folder_); free && *free < all_bytes) {
      refuse("{}: needs {} of disk space, but only {} is free; free some, or choose another `output_dir`",
             folder_.string(), format_bytes(all_bytes), format_bytes(*free));
    }
    FileSet files(folder_);
    std::vector<std::string> users;
    const auto add = [&](const std::string& name, gguf::File file) {
      observer_.on_status(fmt::format("Writing {}: {} tensors", name, file.tensors().size()));
      files.add(name, [&](OutputFile& output) { file.write(output); });
      if (is_taken(folder_ / name) && !is_burnishs_gguf(folder_ / name)) users.push_back(name);
    };
    for (const Quantization& quantization : quantizations_)
      add(file_name(part_, quantization), in_types(description, quantization));
    if (description.projector) {
      add(projector_name(part_), *description.projector);
      result.projector = folder_ / projector_name(part_);
      keep_other_towers_models_aside(files);
    }
    if (part_ != "base") {
      result.modelfile = folder_ / kModelfile;
      const bool is_edited = is_taken(result.modelfile) && !description.modelfile.has_all_of(result.modelfile);
      if (!is_edited || !keeps_edits_) files.add(kModelfile, description.modelfile.text());
      if (is_edited && !keeps_edits_) users.emplace_back(kModelfile);
      if (is_edited && keeps_edits_) notify_(result.modelfile.string() + ": has been edited, and stays as it is");
    }
    keep_aside(files, users, notify_);
    files.commit();
    return result;
  }

  std::string part_;
  std::vector<Quantization> quantizations_;
  bool keeps_edits_;
  Observer& observer_;
  Notify notify_;
  Shipment& shipment_;
  const RunConfig& config_;
  fs::path folder_;
};

}  // namespace

void check_export_options(const ExportOptions& options) {
  if (options.format != "gguf")
    refuse("`format` is `{}`; choose gguf, or for safetensors use merge-lora", options.format);
  if (options.part != "model" && options.part != "adapter" && options.part != "base")
    refuse("`part` is `{}`; choose model, adapter or base", options.part);
  quantizations_in(options.quantization);
}

ExportResult export_gguf(Shipment& shipment, const ExportOptions& options, Observer& observer) {
  NoticesOnce once(observer);
  return Exporter(shipment, options, observer, notices_to(once), true).run();
}

ExportResult export_model(const ConfigSource& source, const ExportOptions& options, Observer& observer) {
  check_export_options(options);
  NoticesOnce once(observer);
  Shipment shipment(source, once);
  return Exporter(shipment, options, observer, notices_to(once), false).run();
}

std::optional<std::string> missing_projector(const fs::path& folder) {
  std::error_code missing;
  if (!fs::is_regular_file(folder / kModelfile, missing)) return std::nullopt;
  const std::string modelfile = read_file(folder / kModelfile);
  const std::string projector = gguf::projector_of_modelfile(modelfile);
  if (projector.empty() || path_exists(folder / projector)) return std::nullopt;
  // An adapter's Modelfile may name a base that is still to be exported.
  return is_burnishs_gguf(folder / gguf::model_of_modelfile(modelfile)) ? std::optional(projector) : std::nullopt;
}

std::string exported_quantizations(const fs::path& folder) {
  const fs::path modelfile = folder / kModelfile;
  const std::string chosen = path_exists(modelfile) ? gguf::model_of_modelfile(read_file(modelfile)) : "";
  std::vector<std::string_view> names;
  std::string_view last;
  for (const Quantization& known : gguf::quantizations()) {
    const std::string name = file_name("model", known);
    if (is_burnishs_gguf(folder / name)) (name == chosen ? last : names.emplace_back()) = known.name;
  }
  if (!last.empty()) names.push_back(last);
  return fmt::format("{}", fmt::join(names, ","));
}

}  // namespace burnish
