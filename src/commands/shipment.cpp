#include "commands/shipment.h"

#include "burnish/display.h"
#include "core/error.h"
#include "io/notices.h"
#include "platform/files.h"
#include "platform/folder_lock.h"
#include "platform/system.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "results/result_files.h"
#include "session/find_prompting.h"
#include "weights/merged_model.h"
#include "weights/peft_adapter.h"

namespace burnish {

namespace fs = std::filesystem;

RunConfig config_of_result(const RunConfig& given, Observer& observer) {
  RunConfig config = with_result(given, Purpose::Ship, observer);
  if (config.lora_model_dir.empty() && !is_output_of_run(config.output_dir, config.base_model)) {
    refuse("{}: {} holds no adapter and no model; train first, or name an adapter with `lora_model_dir`",
           config.place_of("output_dir"), config.output_dir.string());
  }
  return config;
}

Shipment::Shipment(const ConfigSource& config, Observer& observer)
    : Shipment(config_of_result(read_run_config(config, notices_to(observer)), observer), observer) {}

Shipment::Shipment(const RunConfig& of_result, Observer& observer)
    : observer_(observer),
      notify_(notices_to(observer)),
      source_(of_result, Purpose::Ship, observer),
      model_(source_.read_model()) {
  if (is_adapter()) model_.grow_vocabulary_to(adapter_vocabulary(source_.adapter_folder()));
}

const Prompting& Shipment::prompting() {
  if (!prompting_) prompting_.emplace(prompting_of_model(config_, source_, true, observer_));
  return *prompting_;
}

std::vector<QuantizedSpec> Shipment::rounded_projections() const {
  const auto [bits, nested, experts] = config_.quantization;
  if (!model_.quantized.empty() || !config_.merge_into_quantized.value_or(bits != 0)) return {};
  if (bits == 0) {
    refuse("{}: `merge_base` is `quantized`, but this adapter was trained on an unquantised base; remove it",
           config_.place_of("merge_base"));
  }
  return all_projections_in(quantization_in(bits, nested), model_.decoder, experts && !model_.mxfp4);
}

MergeResult Shipment::merge_into(const fs::path& folder, bool is_base_alone) {
  if (!model_.quantized.empty() && config_.merge_into_quantized == false) {
    refuse("{}: `merge_base` is `original`, but `base_model` comes quantised; name its unquantised release there",
           config_.place_of("merge_base"));
  }
  PeftChanges adapter = read_peft_changes(source_.adapter_folder(), model_, notify_);
  if (is_base_alone) {
    adapter.by_tensor.clear();
    adapter.of_experts.clear();
  }
  const std::vector<QuantizedSpec> rounded = rounded_projections();
  if (is_same_folder(folder, source_.base_folder())) {
    refuse("{}: {} is the base model's own folder; choose another `output_dir`", config_.place_of("output_dir"),
           folder.string());
  }
  if (path_exists(folder / kAdapterConfigFile))
    refuse("{}: holds an adapter, which transformers would load in place of the model; choose another folder",
           folder.string());
  if (source_.has_tokenizer()) prompting();  // It may be refused, and merging takes long.
  source_.fetch_weights();
  model_.fit_to_weights(source_.base_folder());
  const MergedModel merged(source_.base_folder(), model_, adapter, rounded, notify_);

  const FolderLock lock(folder, notify_);
  prepare_output_folder(folder);
  if (const auto free = free_disk_bytes(folder); free && *free < merged.bytes()) {
    refuse(
        "{}: the merged model needs {} of disk space, but only {} is free; free some, or choose another `output_dir`",
        folder.string(), format_bytes(merged.bytes()), format_bytes(*free));
  }
  FileSet files(folder);
  merged.add_to(files, config_.device.threads,
                [&](const std::string& name) { observer_.on_status("Writing " + name); });
  add_other_files(files);
  const std::optional<Manifest> last = sound_manifest(folder);
  make_way_for_save(files, last && last->content.find("merged") != nullptr, notify_);
  files.commit();
  return {.folder = folder, .changed_tensors = std::ssize(adapter.by_tensor) + std::ssize(adapter.of_experts)};
}

void Shipment::add_other_files(FileSet& files) {
  if (!source_.has_tokenizer()) {
    copy_files(kProcessorFiles, source_.base_folder(), files);
    copy_files(kTokenizerFiles, source_.base_folder(), files);
    copy_files(std::array{kGenerationConfigFile}, source_.base_folder(), files);
    return add_manifest(files, {{"merged", true}});
  }
  ResultFiles(source_, model_, prompting(), ResultFiles::Kind::WholeModel).add_to(files);
  ResultRecord record = record_of_copy(config_, source_, model_, prompting());
  const ResultRecord adapters = source_.record().value_or(ResultRecord());
  record.start = adapters.start;
  record.start_was_option = adapters.start_was_option;
  record.had_reference = adapters.had_reference;
  add_manifest(files, {{"merged", true}, {"result", to_json(record)}});
}

}  // namespace burnish
