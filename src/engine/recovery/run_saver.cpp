#include "engine/recovery/run_saver.h"

#include "core/error.h"
#include "engine/notices.h"
#include "engine/recovery/inspection.h"
#include "engine/recovery/optimizer_file.h"
#include "io/system.h"

namespace burnish {

void RunSaver::restore(const Checkpoint& checkpoint, const PeftAdapter& adapter) {
  Trainer& trainer = run_.trainer;
  adapter.load(trainer.decoder().parameters(), trainer.device().backend());
  if (checkpoint.optimizer_updates) {
    load_optimizer_state(checkpoint.folder, trainer.optimizer(), trainer.device().backend());
    trainer.optimizer().set_updates(*checkpoint.optimizer_updates);
  }
  last_checkpoint_ = resumed_ = checkpoint.folder;
}

void RunSaver::add_files(FileSet& files, bool is_checkpoint) {
  const RunConfig& config = run_.config;
  Trainer& trainer = run_.trainer;
  Backend& backend = trainer.device().backend();
  add_peft_adapter(files, run_.model.config(), {config.base_model, config.revision}, run_.model.lora(),
                   trainer.decoder().parameters(), backend);
  if (is_checkpoint && !config.saving.only_model) add_optimizer_state(files, trainer.optimizer(), backend);
  for (const TokenizerFile& file : run_.tokenizer_files) files.add(file.name, file.content);
  files.add(kStateFile, run_.log.trainer_state(!is_checkpoint));
  Json::Object fields = {{"run", run_.record.run}};
  if (is_checkpoint)
    fields.emplace_back("resume", resume_field(run_.record, run_.log.progress(), trainer.optimizer().updates()));
  add_manifest(files, fields);
}

void RunSaver::save_checkpoint() {
  const Progress& progress = run_.log.progress();
  if (!output_.save_checkpoint(progress.step, progress.best_step, [this](FileSet& files) { add_files(files, true); }))
    return;
  last_checkpoint_ = run_.config.output_dir / checkpoint_name(progress.step);
  observer_.on_status("Saved " + last_checkpoint_.string());
}

void RunSaver::load_best() {
  const Progress& progress = run_.log.progress();
  if (progress.best_step == 0 || progress.best_step == progress.step) return;
  for (const std::filesystem::path& parent : {run_.config.output_dir, resumed_.parent_path()}) {
    const std::filesystem::path best = parent / checkpoint_name(progress.best_step);
    if (parent.empty() || !inspect_folder(best).problems.empty()) continue;
    PeftAdapter(best, run_.model.config(), notices_to(observer_))
        .load(run_.trainer.decoder().parameters(), run_.trainer.device().backend());
    observer_.on_status(
        fmt::format("The final adapter is that of step {}, which had the lowest evaluation loss", progress.best_step));
    return;
  }
  observer_.on_notice(fmt::format(
      "{} had the lowest evaluation loss, but is missing or damaged, so the final adapter is that of step {}",
      checkpoint_name(progress.best_step), progress.step));
}

void RunSaver::commit_adapter(const std::filesystem::path& folder) {
  FileSet files(folder);
  add_files(files, false);
  files.commit();
}

void RunSaver::save_adapter(const std::filesystem::path& folder) {
  std::string problem;
  try {
    commit_adapter(folder);
    return;
  } catch (const Error& error) {
    problem = fmt::format("the final adapter could not be saved: {}", error.what());
  }
  if (checkpoint_step(last_checkpoint_) == run_.log.progress().step) {
    fail("{}. Nothing is lost: {} holds the last step", problem, last_checkpoint_.string());
  }
  std::filesystem::path refuge;
  try {
    refuge = make_temporary_folder("burnish-adapter");
    commit_adapter(refuge);
  } catch (const Error& error) {
    std::error_code ignored;
    std::filesystem::remove(refuge, ignored);
    fail("{}. Nor could it be saved elsewhere: {}", problem, error.what());
  }
  fail("{}. It is in {} instead; copy it to a safe place", problem, refuge.string());
}

}  // namespace burnish
