#include "commands/model/model_saver.h"

#include <utility>

#include "core/error.h"
#include "platform/folder_lock.h"
#include "platform/hash.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "results/result_files.h"
#include "session/trained_weights.h"
#include "weights/peft_adapter.h"

namespace burnish {

ModelSaver::ModelSaver(HeldModel& held, bool is_result, Notify notify)
    : held_(held), is_result_(is_result), notify_(std::move(notify)) {
  const std::filesystem::path& adapter = held.model().source().adapter_folder();
  if (held.trains() || adapter.empty()) return;
  for (const std::string_view name : {kAdapterFile, kAdapterConfigFile})
    adapter_files_.emplace_back(name, MappedFile(saved_file(adapter, name)));
}

void ModelSaver::add_weights(FileSet& files) {
  for (const auto& [name, file] : adapter_files_) files.add(name, file.text());
  if (!adapter_files_.empty()) return;
  Session& session = held_.session_for(0);
  TrainedWeights(held_.model(), session.plan().spec).add_to(files, session.trainer());
}

/// A frozen result still says what it was trained from.
ResultRecord ModelSaver::record() {
  RunModel& model = held_.model();
  ResultRecord record = record_of_copy(held_.config(), model.source(), model.config(), *held_.prompting());
  const std::optional<ResultRecord>& original = model.source().record();
  if (held_.trains() || !original) return record;
  record.start = original->start;
  record.had_reference = original->had_reference;
  if (!adapter_files_.empty()) return record;
  record.base = original->base;
  record.base_name = original->base_name;
  record.base_revision = original->base_revision;
  return record;
}

void ModelSaver::save(const std::filesystem::path& folder) {
  RunModel& model = held_.model();
  if (is_same_folder(folder, model.folder()))
    refuse("{}: is the base model's own folder; choose another", folder.string());
  const bool is_adapter = !model.lora().modules.empty();
  if (!held_.trains() && !is_adapter && !(is_result_ && model.source().record()))
    refuse("nothing in this model is trained; give it an adapter, or open it for full fine-tuning");
  if (held_.is_writing(folder))
    refuse("{}: is the output folder of this run; choose a folder inside it, or ask the run for a checkpoint",
           folder.string());
  if (held_.is_saved_in(folder)) return;
  held_.require_base_folder();

  const FolderLock lock(folder, notify_);
  prepare_output_folder(folder);
  FileSet files(folder);
  add_weights(files);
  const auto kind = is_adapter ? ResultFiles::Kind::Adapter : ResultFiles::Kind::WholeModel;
  ResultFiles(model.source(), model.config(), *held_.prompting(), kind).add_to(files);
  add_manifest(files, {{"result", to_json(record())}});
  const std::filesystem::path manifest = folder / kManifestFile;
  make_way_for_save(files, path_exists(manifest) && saves_.contains(hash_of(read_file(manifest))), notify_);
  saves_.insert(files.digests().back().hash);
  files.commit();
}

}  // namespace burnish
