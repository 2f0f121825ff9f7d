#include "commands/push/push.h"

#include <algorithm>
#include <utility>

#include "burnish/push.h"
#include "commands/export.h"
#include "commands/push/destination.h"
#include "commands/push/publication.h"
#include "core/error.h"
#include "io/notices.h"
#include "platform/hash.h"
#include "report/model_card.h"
#include "results/choice.h"
#include "results/identity.h"
#include "results/making_way.h"
#include "weights/gguf/modelfile.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Content = Destination::Content;

constexpr std::string_view kUsualQuantization = "q4_k_m";

Content content_of(const PushOptions& options, bool has_adapter) {
  const std::string& part = options.part;
  if (!part.empty() && part != "adapter" && part != "merged" && part != "gguf")
    refuse("`part` is `{}`; choose adapter, merged or gguf", part);
  if (!options.quantization.empty()) {
    if (part != "gguf") refuse({.suggestions = {{"part", "gguf"}}}, "`quantization` is only for GGUF files; add");
    check_export_options({.quantization = options.quantization});
  }
  if (part == "gguf") return Content::Gguf;
  if (part == "adapter" && !has_adapter)
    refuse({.suggestions = {{"part", "merged"}}}, "the result is a whole model, which has no adapter; use");
  return has_adapter && part != "merged" ? Content::Adapter : Content::WholeModel;
}

/// A result on its way to the Hub.
class Push {
 public:
  /// `given` is the config before it was changed to name the result.
  Push(const RunConfig& given, Shipment& shipment, const PushOptions& options, Observer& observer)
      : given_(given),
        shipment_(shipment),
        options_(options),
        observer_(observer),
        folder_(shipment.is_adapter() ? shipment.source().adapter_folder() : shipment.source().base_folder()),
        content_(content_of(options, shipment.is_adapter())),
        destination_(given, options, content_, observer) {}

  PushResult run(bool rewrites_prompting) {
    std::vector<UploadFile> files;
    if (content_ == Content::Gguf) {
      files = exported_files();
    } else if (content_ == Content::WholeModel && shipment_.is_adapter()) {
      observer_.on_status("Merging " + shipment_.source().description());
      files = files_of_weights(shipment_.merge_into(work_folder(kMergedFolder)).folder, shipment_, false);
    } else {
      observer_.on_status("Taking " + shipment_.source().description());
      files = files_of_weights(folder_, shipment_, rewrites_prompting);
    }
    const PublicName base = base_name();
    if (content_ == Content::Adapter && !base.is_on_hub) {
      observer_.on_notice(
          fmt::format("the base is a folder here, so the adapter calls it only `{}`; whoever loads the "
                      "adapter needs that model too, unless you push it merged",
                      base.name));
    }
    const std::string source =
        shipment_.is_adapter() ? StartingAdapter::weights_of(folder_) : model_fingerprint(folder_);
    return destination_.upload(std::move(files), card_for(base), source);
  }

 private:
  fs::path work_folder(std::string_view usual) const {
    return options_.folder.empty() ? given_.output_dir / usual : options_.folder;
  }

  std::vector<UploadFile> exported_files() {
    ExportOptions options{.quantization = options_.quantization, .folder = work_folder(kGgufFolder)};
    if (options.quantization.empty()) options.quantization = exported_quantizations(options.folder);
    if (options.quantization.empty()) options.quantization = kUsualQuantization;
    const ExportResult result = export_gguf(shipment_, options, observer_);
    std::vector<UploadFile> files(result.files.begin(), result.files.end());
    if (!result.projector.empty()) publication_.projector_file = files.emplace_back(result.projector).name();
    const std::string_view modelfile = files.emplace_back(result.modelfile).content();
    const std::string model = gguf::model_of_modelfile(modelfile);
    const bool is_uploaded = std::ranges::count(files, model, &UploadFile::name) > 0;
    if ((!model.empty() && !is_uploaded) || modelfile.find("\nADAPTER ") != std::string_view::npos) {
      refuse("{}: names a file that is not uploaded; give it `FROM ./{}` and no ADAPTER, or remove it to get a new one",
             result.modelfile.string(), result.file.filename().string());
    }
    if (const std::string projector = gguf::projector_of_modelfile(modelfile);
        !projector.empty() && projector != publication_.projector_file) {
      refuse("{}: names {}, which is not uploaded; remove the Modelfile to get a new one", result.modelfile.string(),
             projector);
    }
    publication_.gguf_file = is_uploaded ? model : result.file.filename().string();
    publication_.has_modelfile = is_uploaded;
    return files;
  }

  /// A whole model knows its base only by a hash.
  PublicName base_name() {
    if (shipment_.is_adapter()) {
      const std::string own = base_of_adapter(folder_).name;
      return public_name_of(own.empty() ? given_.base_model : own);
    }
    const std::optional<ResultRecord>& record = shipment_.source().record();
    const bool is_known = record && record->base_name == hash_of(given_.base_model);
    return is_known ? public_name_of(given_.base_model) : PublicName{"language model"};
  }

  std::string card_for(const PublicName& base) const {
    const fs::path own = folder_ / report::kCardFile;
    std::error_code missing;
    std::string run_card = fs::is_regular_file(own, missing) ? read_file(own) : "";
    if (report::is_users_card(run_card) && content_ == content_of({}, shipment_.is_adapter())) return run_card;

    const ModelConfig& model = shipment_.model();
    const RunConfig& config = shipment_.config();
    const std::optional<ResultRecord>& record = shipment_.source().record();
    report::RunView view{.title = destination_.name(),
                         .release = std::string(version()),
                         .base_model = base.name,
                         .base_is_local = !base.is_on_hub,
                         .is_adapter = content_ == Content::Adapter,
                         .is_multimodal = model.multimodal,
                         .saw_images = record && record->saw_images};
    if (view.is_adapter) {
      view.base = {.bits = model.quantized.empty() ? config.quantization.bits : 0,
                   .nested = config.quantization.nested,
                   .has_config = !config.model_changes.empty(),
                   .vocabulary = model.new_rows > 0 ? model.decoder.vocabulary : 0};
    }
    return report::published_card(view, publication_, run_card);
  }

  const RunConfig& given_;
  Shipment& shipment_;
  const PushOptions& options_;
  Observer& observer_;
  fs::path folder_;  ///< Of the result.
  Content content_;
  Destination destination_;
  report::Publication publication_{destination_.name(), destination_.branch()};
};

void check_before_training(const RunConfig& config, Observer& observer) {
  try {
    const Destination destination(config, {}, content_of({}, !config.is_full()), observer);
    observer.on_status("The result will be uploaded to " + destination.description());
  } catch (const InputError& error) {
    Diagnostic diagnostic = error.diagnostic();
    if (diagnostic.suggestions.empty()) {
      diagnostic.remedy += ". To train without uploading, add";
      diagnostic.suggestions = {{"push_to_hub", "false"}};
    }
    throw InputError(std::move(diagnostic));
  }
}

std::string push_after_training(const RunConfig& config, Observer& observer) {
  try {
    Shipment shipment(with_output(config), observer);
    return Push(config, shipment, {}, observer).run(false).url;
  } catch (const Error& error) {
    fail("the upload failed: {}. The result is whole in {}; upload it with `burnish push`", error.diagnostic().cause(),
         config.output_dir.string());
  }
}

}  // namespace

PushResult push(const ConfigSource& source, const PushOptions& options, Observer& observer) {
  const RunConfig config = read_run_config(source, notices_to(observer));
  Shipment shipment(config_of_result(config, observer), observer);
  const std::optional<ResultRecord>& record = shipment.source().record();
  const bool keeps_prompting = record && record->has_prompting && !config.is_overridden("chat_template") &&
                               !config.is_overridden("chat_template_jinja") &&
                               !config.is_overridden("chat_template_kwargs");
  return Push(config, shipment, options, observer).run(!keeps_prompting && shipment.source().has_tokenizer());
}

void check_push_access(const ConfigSource& source, const PushOptions& options, Observer& observer) {
  const RunConfig config = read_run_config(source, [](const std::string& /*notice*/) {});
  const bool has_adapter = !config.is_full() || !config.lora_model_dir.empty();
  const Destination destination(config, options, content_of(options, has_adapter), observer);
}

TrainResult train_and_push(RunRanks& processes, const std::function<TrainResult()>& train) {
  const RunConfig& config = processes.config();
  if (!config.hub.pushes_after_training() || !processes.ranks().is_first()) return train();
  try {
    check_before_training(config, processes.observer());
  } catch (const std::exception& error) {
    processes.ranks().abandon(error);
    throw;
  }
  TrainResult result = train();
  if (!result.interrupted) result.hub_url = push_after_training(config, processes.observer());
  return result;
}

}  // namespace burnish
