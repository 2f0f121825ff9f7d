#include "run/run_saver.h"

#include "core/error.h"
#include "io/notices.h"
#include "platform/system.h"
#include "results/inspection.h"

namespace burnish {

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
  run_.source.restore(checkpoint.folder, checkpoint.progress.step);
  last_checkpoint_ = resumed_ = checkpoint.folder;
  last_step_ = checkpoint.progress.step;
  resumed_run_ = checkpoint.record.run;
}

void RunSaver::add_files(FileSet& files, std::optional<SaveReason> reason) {
  const bool is_checkpoint = reason.has_value();
  Trainer& trainer = run_.trainer;
  Backend& backend = trainer.device().backend();
  run_.weights.add_to(files, trainer);
  if (is_checkpoint && !run_.saves_only_model) add_optimizer_state(files, optimizer_state(), backend, trainer.ranks());
  run_.result_files.add_to(files);
  files.add(kStateFile, run_.log.trainer_state(!is_checkpoint));
  Json::Object fields = run_fields(run_.record);
  if (!is_checkpoint && result_step_ > 0) fields.emplace_back("result_step", result_step_);
  if (is_checkpoint) {
    run_.source.add_state(files, run_.log.progress().step);
    Json resume = resume_field(run_.record, run_.log.progress(), trainer.optimizer().updates());
    if (reason == SaveReason::Clock) resume.set("by_clock", true);
    fields.emplace_back("resume", std::move(resume));
  }
  add_manifest(files, fields);
}

void RunSaver::lead(const std::function<void()>& save) {
  Ranks& ranks = run_.trainer.ranks();
  if (!ranks.is_first()) return hand_over_optimizer_state(optimizer_state(), run_.trainer.device().backend(), ranks);
  finish_checkpoint();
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

void RunSaver::save_checkpoint(SaveReason reason) {
  constexpr int64_t kBytesWorthAThread = int64_t{16} << 20;
  const bool in_background =
      reason == SaveReason::Clock || (reason == SaveReason::Timetable && run_.weights.bytes() >= kBytesWorthAThread);
  const Progress& progress = run_.log.progress();
  lead([&] {
    output_.start_checkpoint(
        progress.step, progress.best_step, [&](FileSet& files) { add_files(files, reason); }, in_background);
    finish_checkpoint(!in_background);
  });
}

void RunSaver::finish_checkpoint(bool waits) {
  const std::optional<int64_t> step = output_.finish_checkpoint(waits);
  if (!step) return;
  last_checkpoint_ = run_.output_dir / checkpoint_name(*step);
  last_step_ = *step;
  observer_.on_status("Saved " + last_checkpoint_.string());
}

bool RunSaver::is_whole_and_ours(const std::filesystem::path& folder) const {
  const Json run = run_of(folder);
  const bool is_ours = run == run_.record.run || (!resumed_.empty() && run == resumed_run_);
  return is_ours && inspect_folder(folder).problems.empty();
}

int64_t RunSaver::load_best() { return result_step_ = find_and_load_best(); }

int64_t RunSaver::find_and_load_best() {
  finish_checkpoint();
  const Progress& progress = run_.log.progress();
  if (!run_.trainer.ranks().is_first() || progress.best_step == 0 || progress.best_step == progress.step)
    return progress.step;
  for (const std::filesystem::path& parent : {run_.output_dir, resumed_.parent_path()}) {
    const std::filesystem::path best = parent / checkpoint_name(progress.best_step);
    if (parent.empty() || !is_whole_and_ours(best)) continue;
    run_.weights.open(best, notices_to(observer_))(run_.trainer);
    observer_.on_status(fmt::format("The final {} is that of step {}, which had the best evaluation",
                                    run_.weights.noun(), progress.best_step));
    return progress.best_step;
  }
  observer_.on_notice(
      fmt::format("{} had the best evaluation, but is missing or damaged, so the final {} is that of step {}",
                  checkpoint_name(progress.best_step), run_.weights.noun(), progress.step));
  return progress.step;
}

void RunSaver::save_result() {
  lead_last([this] { write_last([this](const AddFiles& add) { output_.save_result(add); }); });
}

void RunSaver::save_failed_run() {
  lead_last(
      [this] { write_last([this](const AddFiles& add) { output_.save_failed_run(run_.log.progress().step, add); }); });
}

void RunSaver::write_last(const std::function<void(const AddFiles&)>& save) {
  std::string problem;
  try {
    save([this](FileSet& files) { add_files(files, std::nullopt); });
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
    add_files(files, is_checkpoint ? std::optional(SaveReason::Request) : std::nullopt);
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
