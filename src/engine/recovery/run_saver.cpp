#include "engine/recovery/run_saver.h"

#include "core/error.h"
#include "engine/notices.h"
#include "engine/recovery/inspection.h"
#include "io/system.h"

namespace burnish {

void drop_earlier_result(FileSet& files, const std::filesystem::path& folder, bool is_whole_model) {
  for (const std::string name : names_in_folder(folder)) {
    if (is_whole_model && (is_weights_file(name) || name == kAdapterConfigFile || name == kAdapterFile))
      files.drop(name);
  }
  std::vector<FileDigest> listed;
  try {
    listed = read_manifest(folder / kManifestFile).files;
  } catch (const InputError&) {
    return;
  }
  for (const FileDigest& file : listed) files.drop(file.name);
}

OptimizerState RunSaver::optimizer_state() const {
  OptimizerState state = run_.trainer.optimizer().state();
  if (run_.weights.rounds_values()) state.push_back({"values", run_.trainer.decoder().parameters().values()});
  return state;
}

void RunSaver::restore(const Checkpoint& checkpoint, const TrainedWeights::Loader& load_weights) {
  Trainer& trainer = run_.trainer;
  load_weights(trainer);
  if (checkpoint.optimizer_updates) {
    load_optimizer_state(checkpoint.folder, optimizer_state(), trainer.device().backend());
    trainer.optimizer().set_updates(*checkpoint.optimizer_updates);
  }
  last_checkpoint_ = resumed_ = checkpoint.folder;
  last_step_ = checkpoint.progress.step;
  resumed_run_ = checkpoint.record.run;
}

void RunSaver::add_files(FileSet& files, bool is_checkpoint) {
  const RunConfig& config = run_.config;
  Trainer& trainer = run_.trainer;
  Backend& backend = trainer.device().backend();
  run_.weights.add_to(files, trainer);
  if (is_checkpoint && !config.saving.only_model)
    add_optimizer_state(files, optimizer_state(), backend, trainer.ranks());
  for (const TokenizerFile& file : run_.tokenizer_files) files.add(file.name, file.content);
  files.add(kStateFile, run_.log.trainer_state(!is_checkpoint));
  Json::Object fields = {{"run", run_.record.run}};
  if (is_checkpoint)
    fields.emplace_back("resume", resume_field(run_.record, run_.log.progress(), trainer.optimizer().updates()));
  add_manifest(files, fields);
}

void RunSaver::lead(const std::function<void()>& save) {
  Ranks& ranks = run_.trainer.ranks();
  if (!ranks.is_first()) return hand_over_optimizer_state(optimizer_state(), run_.trainer.device().backend(), ranks);
  save();
  ranks.exchange();
}

void RunSaver::lead_last(const std::function<void()>& save) {
  bool is_saved = false;
  try {
    lead([&] {
      save();
      is_saved = true;
    });
  } catch (const Error& error) {
    if (!is_saved) throw;
    observer_.on_notice(fmt::format("the save is whole, but {}", error.what()));
  }
}

void RunSaver::save_checkpoint() {
  lead([this] { write_checkpoint(); });
}

void RunSaver::write_checkpoint() {
  const Progress& progress = run_.log.progress();
  if (!output_.save_checkpoint(progress.step, progress.best_step, [this](FileSet& files) { add_files(files, true); }))
    return;
  last_checkpoint_ = run_.config.output_dir / checkpoint_name(progress.step);
  last_step_ = progress.step;
  observer_.on_status("Saved " + last_checkpoint_.string());
}

bool RunSaver::is_whole_and_ours(const std::filesystem::path& folder) const {
  const Json run = run_of(folder);
  const bool is_ours = run == run_.record.run || (!resumed_.empty() && run == resumed_run_);
  return is_ours && inspect_folder(folder).problems.empty();
}

void RunSaver::load_best() {
  const Progress& progress = run_.log.progress();
  if (!run_.trainer.ranks().is_first() || progress.best_step == 0 || progress.best_step == progress.step) return;
  for (const std::filesystem::path& parent : {run_.config.output_dir, resumed_.parent_path()}) {
    const std::filesystem::path best = parent / checkpoint_name(progress.best_step);
    if (parent.empty() || !is_whole_and_ours(best)) continue;
    run_.weights.open(best, notices_to(observer_))(run_.trainer);
    observer_.on_status(fmt::format("The final {} is that of step {}, which had the lowest evaluation loss",
                                    run_.weights.noun(), progress.best_step));
    return;
  }
  observer_.on_notice(
      fmt::format("{} had the lowest evaluation loss, but is missing or damaged, so the final {} is that of step {}",
                  checkpoint_name(progress.best_step), run_.weights.noun(), progress.step));
}

void RunSaver::save_result(const std::filesystem::path& folder) {
  lead_last([&] { write_result(folder); });
}

void RunSaver::write_result(const std::filesystem::path& folder) {
  std::string problem;
  try {
    output_.keep_lock();
    FileSet files(folder);
    drop_earlier_result(files, folder, run_.config.is_full());
    add_files(files, false);
    files.commit();
    return;
  } catch (const Error& error) {
    problem = fmt::format("the final {} could not be saved: {}", run_.weights.noun(), error.what());
  }
  if (last_step_ == run_.log.progress().step && is_whole_and_ours(last_checkpoint_)) {
    fail("{}. Nothing is lost: {} holds the last step", problem, last_checkpoint_.string());
  }
  save_elsewhere(problem, false);
}

void RunSaver::secure_checkpoint() {
  const int64_t step = run_.log.progress().step;
  lead_last([&] {
    if (step != last_step_) save_elsewhere(fmt::format("{} could not be saved", checkpoint_name(step)), true);
  });
}

void RunSaver::save_elsewhere(const std::string& problem, bool is_checkpoint) {
  std::filesystem::path refuge;
  try {
    refuge = make_temporary_folder(fmt::format("burnish-{}", is_checkpoint ? "checkpoint" : run_.weights.noun()));
    FileSet files(refuge);
    add_files(files, is_checkpoint);
    files.commit();
  } catch (const Error& error) {
    std::error_code ignored;
    std::filesystem::remove(refuge, ignored);
    fail("{}. Nor could it be saved elsewhere: {}", problem, error.what());
  }
  fail("{}. It is in {} instead; copy it to a safe place{}", problem, refuge.string(),
       is_checkpoint ? ", and give that as `resume_from_checkpoint`" : "");
}

}  // namespace burnish
