#include "run/training_run.h"

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "core/error.h"
#include "data/load.h"
#include "io/notices.h"
#include "platform/hash.h"
#include "results/choice.h"
#include "results/identity.h"
#include "run/answer_evaluation.h"
#include "run/dataset_source.h"
#include "run/describe_run.h"
#include "run/output_checks.h"
#include "run/rate_search.h"
#include "run/rollouts/rollout_source.h"
#include "run/run_reports.h"
#include "run/run_saver.h"
#include "run/run_schedule.h"
#include "run/stopwatch.h"
#include "run/training_loop.h"
#include "session/find_prompting.h"
#include "session/run_data.h"
#include "session/unlearned_tokens.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

const SessionPlan* loaded_plan(const ModelLender* lender) {
  return lender != nullptr ? lender->loaded_plan() : nullptr;
}

/// vLLM refuses these, and SGLang leaves them out without a word.
void note_limits_of_servers(const Lora& lora, const RunConfig& config, const Notify& notify) {
  std::string_view reason;
  if (!config.model_changes.empty()) reason = "changes to the model's config";
  if (lora.dora) reason = "DoRA";
  if (!lora.tokens.empty() || !lora.saved.empty()) reason = "trained rows of the embedding or head";
  if (reason.empty() || config.is_full()) return;
  notify(fmt::format("vLLM and SGLang cannot take an adapter with {}; for them, merge it with `burnish merge-lora`",
                     reason));
}

/// The constructor checks all that can be checked before the device's memory is taken, the cheapest first. Only the
/// first rank touches the output folder.
class TrainingRun {
 public:
  TrainingRun(RunRanks& processes, const Compute& compute, ModelLender* lender)
      : processes_(processes),
        ranks_(processes.ranks()),
        lender_(lender),
        observer_(processes.observer()),
        notify_(notices_to(observer_)),
        output_(processes.config().output_dir, processes.config().saving.total_limit, notify_),
        resumed_(lock_and_find_checkpoint(processes.config())),
        loan_(open_model(processes.config())),
        config_(lender != nullptr ? model_.config_of_run(processes.config(), notify_) : model_.run_config()) {
    check_output_dir(config_, model_.folder());
    if (!config_.lora_model_dir.empty() && !starts_in_memory())
      observer_.on_status("Starting from " + model_.source().description());
    inherit_from_checkpoint();
    ranks_.in_turn([this] { load_data(); });
    ranks_.in_turn([this] { source_ = make_source(); });
    plan_ = plan_session(compute, model_, needs(compute), notify_);
    weights_.emplace(model_, plan_.spec);
    plan_steps();
    describe_run();
    has_result_ = lender != nullptr && !lender->repeats_ended_runs() && has_ended_before();
    if (has_result_) return;
    if (resumed_) prepare_to_resume();
    record_.plan = plan_.memory;
    if (answers_) {
      answers_->add_to(plan_, loan_.context);
    } else if (loan_.context > 0 && ranks_.is_alone()) {
      plan_.add_generator(loan_.context);
    }
    compare_ranks();
    observer_.on_status(plan_.description());
    if (!ranks_.is_first()) return;
    prepare_output_folder(config_.output_dir);  // It also frees what an interrupted save left.
    output_.keep_earlier_end(schedule_->rates().earlier_end);
    reserve_disk_space();
    output_.claim(record_.run, resumed_ ? resumed_->folder : "", record_.extensions);
  }

  TrainResult train();
  RunReports& reports() { return observer_; }

 private:
  bool began_in_version_1() const { return resumed_ && resumed_->began_in_version_1(); }
  bool resumes_own() const { return resumed_ && !resumed_->is_foreign(); }
  bool starts_in_memory() const { return !loan_.fingerprint.empty(); }
  const Timetable& timetable() const { return schedule_->timetable(); }

  std::optional<Checkpoint> lock_and_find_checkpoint(const RunConfig& config) {
    check_output_dir(config, config.base_model);
    if (ranks_.is_first()) output_.lock();
    std::optional<Checkpoint> found = find_checkpoint(config, notify_);
    require_same(ranks_, std::to_string(found ? found->progress.step : -1), "found another checkpoint to resume",
                 "put it on a file system that all machines share");
    return found;
  }

  ModelLender::Loan open_model(const RunConfig& config) {
    if (!config.is_full() && !tokenizer::is_valid_utf8(config.base_model)) {
      refuse("{}: `base_model` is not valid UTF-8, so the adapter could not name it; rename the folder, or link to it",
             config.place_of("base_model"));
    }
    std::optional<ModelLender::Loan> loan;
    if (lender_ != nullptr) loan.emplace(lender_->lend(resumed_ ? &*resumed_ : nullptr));
    if (!resumed_ && (!loan || loan->fingerprint.empty())) refuse_unfinished_start(config);
    if (loan) return *loan;
    const Purpose purpose = began_in_version_1() ? Purpose::ResumeVersion1 : Purpose::Train;
    ranks_.in_turn([&] { own_model_ = std::make_unique<RunModel>(config, purpose, observer_); });
    return {*own_model_};
  }

  void inherit_from_checkpoint() {
    if (began_in_version_1()) record_.first_version = 1;
    record_.batch_ranks = resumed_ ? batch_ranks_to_resume(*resumed_, config_, notify_) : config_.ranks.sharding.ranks;
    record_.inherited_steps = resumed_ ? resumed_->record.inherited_steps : 0;
    if (resumed_) record_.rate_choice = resumed_->record.rate_choice;
    if (resumed_ && resumed_->is_foreign() && !config_.learning_rate) {
      refuse("{}: `learning_rate` is `auto`, but another trainer began the run in {}; set the rate that it had",
             config_.place_of("learning_rate"), resumed_->folder.string());
    }
    const int64_t time = resumes_own() ? resumed_->record.template_time : start_of_today();
    record_.template_time = std::stoll(ranks_.exchange(std::to_string(time)).front());  // Clocks may differ.
  }

  void load_data() {
    RunData loaded = load_run_data(config_, model_, observer_, {record_.template_time, began_in_version_1()});
    prompting_.emplace(prompting_of_run(config_, model_.tokenizer(), loaded, notify_));
    result_files_.emplace(model_.source(), model_.config(), *prompting_,
                          config_.is_full() ? ResultFiles::Kind::WholeModel : ResultFiles::Kind::Adapter);
    revised_rows_ = loaded.revised_rows;
    batch_ = loaded.batch;
    batch_.gradient_accumulation_steps /= config_.ranks.sharding.ranks;
    batch_.gradient_accumulation_steps *= record_.batch_ranks;
    observer_.on_status(audit_ = loaded.audit);
    prompt_rows_ = loaded.prompt_rows;
    data_ = split_run_data(std::move(loaded), config_);
    if (data_.train.largest_image() == 0) model_.check_can_train_without_images();
    if (config_.eval_answer_tokens > 0)
      answers_.emplace(config_, model_, data_.validation, prompt_rows_.get(), *prompting_, observer_);
  }

  std::unique_ptr<StepSource> make_source() {
    if (!prompt_rows_) {
      auto source = std::make_unique<DatasetSource>(data_, config_.preference, batch_, began_in_version_1(), observer_);
      dataset_source_ = source.get();
      return source;
    }
    CompletionCounts(config_.grpo, batch_).check(config_);
    return std::make_unique<RolloutSource>(
        RolloutSource::Inputs{config_, model_, *prompting_, *prompt_rows_, data_, batch_, observer_});
  }

  Needs needs(const Compute& compute) {
    Needs needs = needs_of_training(config_, batch_, source_->longest_sample());
    // Axolotl scales the noise by the length of a micro-batch's rows, and with packing it has one long row.
    if (batch_.sample_packing) needs.trainer.noise.length = batch_.micro_batch_size * batch_.sequence_len;
    if (!ranks_.is_alone()) needs.trainer.ranks = &ranks_;
    needs.trainer.can_replan = lender_ != nullptr && ranks_.is_alone();
    if (const SessionPlan* loaded = loaded_plan(lender_)) needs.budget = loaded->budget;
    if (resumes_own())
      needs.had_masters = JsonField(resumed_->record.run, "")["settings"]["master_weights"].boolean_or(true);
    const bool keeps_rows = resumed_ && (resumed_->is_foreign() || began_in_version_1());
    if (!keeps_rows)
      needs.on_fetched = [this] { return train_unlearned_tokens(data_.train, model_, config_, notify_); };
    needs.largest_image = std::max(data_.train.largest_image(), data_.validation.largest_image());
    needs.checks_generation = answers_.has_value();
    needs.own_notices = processes_.own_notices();
    source_->complete_needs(compute, needs);
    if (const int64_t most = model_.config().max_positions; needs.longest_sample > most)
      notify_(
          fmt::format("the longest sample has {} tokens, but the model was made for {}", needs.longest_sample, most));
    return needs;
  }

  void plan_steps() {
    const bool is_revised = began_in_version_1() && revised_rows_ > 0;
    schedule_.emplace(config_, *source_, resumes_own() && !is_revised ? &*resumed_ : nullptr, record_);
    schedule_->check_rates(notify_);
  }

  /// The hash of the adapter that the run begins with. Empty if it begins with a new one, or trains the whole model.
  std::string starting_adapter() const {
    if (starts_in_memory()) return config_.is_full() ? "" : loan_.fingerprint;
    return config_.lora_model_dir.empty() ? "" : StartingAdapter::weights_of(config_.lora_model_dir);
  }

  Json settings_to_record(const std::string& start) const {
    RunFacts facts{.config = config_,
                   .batch = batch_,
                   .total_steps = schedule_->first_length(),
                   .warmup_steps = schedule_->warmup_steps(),
                   .learning_rate = schedule_->peak_rate(),
                   .computes_bf16 = plan_.spec.dtype == DType::BF16,
                   .has_masters = plan_.spec.master_weights};
    // A resumed run needs that adapter again if it is the reference model, so then its content counts.
    if (!start.empty()) facts.start = config_.preference.has_reference() ? "the adapter " + start.substr(0, 8) : "set";
    const Json settings = training_settings(facts, model_.lora());
    return resumes_own() ? in_order_of(JsonField(resumed_->record.run, "")["settings"], settings) : settings;
  }

  void describe_run() {
    const Compute& compute = plan_.compute;
    const std::string start = starting_adapter();
    ResultRecord result = record_of_training(config_, model_.source(), model_.config(), *prompting_);
    if (starts_in_memory() && config_.is_full()) result.base = loan_.fingerprint;
    if (!start.empty()) result.start = {start, result.start.value_or(StartingAdapter()).place};
    if (result.start && result.start->place.empty() && !loan_.saved_in.empty())
      result.start->place = StartingAdapter::place_of(loan_.saved_in, config_.output_dir);
    record_.result = to_json(result);
    record_.run.set("settings", {});
    record_.run.set("data", data_fingerprint(data_));
    record_.run.set("model", result.base);
    if (began_in_version_1()) keep_revised_run(*resumed_, revised_rows_, record_, schedule_->timetable(), notify_);
    record_.run.set("settings", settings_to_record(start));
    source_->add_identity(record_.run);
    if (config_.saving.ends_with_best()) {
      const TimingConfig& timing = config_.timing;
      record_.best_rules = Json::Array{timing.eval_strategy, timing.eval_steps.value_or(0),
                                       timing.evals_per_epoch.value_or(0), config_.saving.early_stopping_patience};
    }
    if (config_.loss_watchdog_threshold || config_.settings.find("loss_watchdog_patience") != nullptr)
      record_.watchdog_rules = Json::Array{config_.loss_watchdog_threshold.value_or(0), config_.loss_watchdog_patience};
    record_.data_settings = data_settings(config_);
    constexpr std::string_view kPrecisions[] = {"auto", "fp32", "bf16", "fp16"};
    record_.precision = kPrecisions[static_cast<size_t>(config_.device.precision)];
    record_.computed_by = fmt::format("Burnish {} on {}", version(), compute.description());
    if (const auto ops = compute.backend->switched_ops(); !ops.empty())
      record_.computed_by += fmt::format(" with `reference_ops` {}", fmt::join(ops, ", "));
    if (compute.is_host()) record_.computed_by += fmt::format(", {} threads", compute.config.threads);
    record_.computed_by += processes_.description(plan_.trainer.sharding);
  }

  /// Whether this very run has finished in the output folder. Throws if it has diverged there, or if its checkpoint
  /// would not lead to what an unbroken run gives.
  bool has_ended_before() const {
    if (has_ended_in(config_.output_dir, record_, !schedule_->peak_rate())) return true;
    if (resumes_own() && !starts_and_ends_alike(resumed_->record, record_))
      refuse_changes(*resumed_, {"it began with another adapter, or chose its result in another way"});
    return false;
  }

  /// Ranks that differ in any of these would train nonsense, or wait for each other at different places.
  void compare_ranks() const {
    if (ranks_.is_alone()) return;
    const JsonField run(record_.run, "");
    const Json course = Json::Array{run["settings"].json(),    plan_.trainer.sharding.stage,
                                    timetable().eval_steps,    timetable().save_steps,
                                    timetable().logging_steps, config_.saving.only_model,
                                    config_.tracks_best(),     config_.saving.early_stopping_patience};
    require_same(ranks_, hash_of(run["model"].json().dump()), "another base model", "give all the same files");
    require_same(ranks_, hash_of(run["data"].json().dump()), "other samples", "give all the same data and tokenizer");
    require_same(ranks_, hash_of(course.dump()), "other settings", "give all the same config and options");
  }

  void prepare_to_resume() {
    const Checkpoint& checkpoint = *resumed_;
    const std::string name = checkpoint.folder.string();
    if (!checkpoint.is_foreign()) check_same_run(checkpoint, record_, config_);
    load_resumed_ = weights_->open(checkpoint.folder, notify_, [&](const Lora& lora) {
      if (!checkpoint.is_foreign()) return;
      const Json adapter = adapter_settings(lora);
      refuse_changes(checkpoint, changed_settings(JsonField(adapter, name), adapter_settings(model_.lora()), config_));
    });
    if (checkpoint.progress.step > timetable().total_steps) {
      refuse("{}: is at step {}, but this run has only {}; raise `max_steps`", name, checkpoint.progress.step,
             timetable().total_steps);
    }
    observer_.on_status(
        fmt::format("Resuming from {}, after step {} of {}", name, checkpoint.progress.step, timetable().total_steps));
    if (record_.extensions != checkpoint.record.extensions) {
      observer_.on_status("The run had ended there, and is extended");
      resumed_->progress.evaluations_since_best = 0;  // Its rate rises again, so it gets all of its patience.
    }
    if (record_.rate_choice) {
      const std::string lowered =
          record_.extensions.empty() ? "" : fmt::format(", and {} for the longer run", schedule_->rates().peak_rate);
      observer_.on_status(
          fmt::format("The learning rate is {}, as the search chose{}", record_.rate_choice->rate, lowered));
    }
    note_inexact_resume(checkpoint, record_, notify_);
    if (!checkpoint.is_foreign() && !plan_.adopt_sizes_of(checkpoint.record.plan)) {
      notify_(
          fmt::format("the plan of {}, with passes of {} tokens, does not fit in the memory here, so the run is no "
                      "longer byte-exact",
                      name, checkpoint.record.plan.pass_tokens));
    }
  }

  /// The reference model is the one that the run starts with, which adapters that are off may not give.
  bool stores_reference() const {
    return config_.preference.has_reference() &&
           (config_.precomputes_reference || !plan_.spec.trained.empty() || !plan_.spec.trained_tokens.empty() ||
            !config_.lora_model_dir.empty() || starts_in_memory());
  }

  void reserve_disk_space() {
    constexpr int64_t kLogAndHeaderBytes = 1 << 20;
    const int64_t value_bytes = trainable_count(plan_.spec) * size_of(DType::F32);
    const int64_t final_bytes = weights_->bytes() + result_files_->bytes() + kLogAndHeaderBytes;
    const int64_t state_bytes = config_.saving.only_model ? 0
                                                          : record_.plan.state_bytes * ranks_.size() +
                                                                (weights_->rounds_values() ? value_bytes : 0);
    const int64_t checkpoints = timetable().saves_beyond(resumed_ ? resumed_->progress.step : 0);
    const int64_t needed = output_.bytes_needed({.checkpoint_bytes = final_bytes + state_bytes,
                                                 .final_bytes = final_bytes,
                                                 .checkpoints = checkpoints,
                                                 .keeps_best = config_.tracks_best(),
                                                 .starts_afresh = !resumed_});
    output_.keep_room(2 * final_bytes + state_bytes);
    check_disk_space(config_.output_dir, needed, weights_->noun());
  }

  /// Returns what the observer has asked meanwhile. After a request to stop, nothing is chosen.
  Request choose_rate(Trainer& trainer) {
    if (schedule_->peak_rate()) return Request::None;
    const auto [choice, request] =
        search_rate(trainer, {config_, model_, *dataset_source_, schedule_->rates(), observer_});
    if (!choice) return request;
    record_.rate_choice = choice;
    record_.run = with_rate(record_.run, choice->rate);
    output_.settle_run(record_.run);
    return request;
  }

  TrainResult result_after(int64_t steps, bool interrupted) const {
    return {.output_dir = config_.output_dir,
            .steps = steps,
            .interrupted = interrupted,
            .is_whole_model = config_.is_full(),
            .rank = ranks_.rank()};
  }

  void hand_back(Trainer& trainer) {
    if (lender_ == nullptr) return;
    if (config_.saving.ends_with_best() && !ranks_.is_alone()) {  // Only the first rank has loaded the best weights.
      ranks_.exchange();
      std::vector<Piece> pieces = trainer.optimizer().value_pieces();
      for (Piece& piece : pieces) piece.owner = 0;
      ranks_.wait(ranks_.start_broadcast(std::move(pieces)));
    }
    lender_->on_trained();
  }

  RunRanks& processes_;
  Ranks& ranks_;
  ModelLender* lender_;
  RunReports observer_;
  Notify notify_;
  std::unique_ptr<RunModel> own_model_;
  OutputFolder output_;
  std::optional<Checkpoint> resumed_;
  ModelLender::Loan loan_;
  RunModel& model_ = loan_.model;
  const RunConfig config_;
  std::optional<TrainedWeights> weights_;
  TrainedWeights::Loader load_resumed_;
  std::optional<Prompting> prompting_;
  std::optional<ResultFiles> result_files_;
  int64_t revised_rows_ = 0;
  BatchOptions batch_;
  DatasetSplit data_;
  std::shared_ptr<PromptRows> prompt_rows_;
  std::unique_ptr<StepSource> source_;
  DatasetSource* dataset_source_ = nullptr;  ///< The same, unless the steps are rollouts.
  std::optional<AnswerEvaluation> answers_;
  std::string audit_;
  SessionPlan plan_;
  RunRecord record_;
  std::optional<RunSchedule> schedule_;
  bool has_result_ = false;           ///< From before, so that nothing is left to do.
  std::shared_ptr<Session> session_;  ///< After an error, the transport must let go of its memory first.
};

TrainResult TrainingRun::train() {
  if (has_result_) {
    observer_.on_status("Its result is in " + config_.output_dir.string() + " already");
    return result_after(0, false);
  }
  ranks_.exchange();  // The output folder is ready.
  session_ = lender_ != nullptr ? lender_->open_session(plan_) : std::make_shared<Session>(plan_, model_);
  Trainer& trainer = session_->trainer();
  TrainingLog log(timetable(), source_->extent(1).steps_per_epoch, batch_.micro_batch_size,
                  resumed_ ? resumed_->progress : Progress{});
  RunSaver saver(
      {config_.output_dir, config_.saving.only_model, *weights_, *result_files_, record_, trainer, log, *source_},
      output_, observer_);
  source_->start(trainer, record_.plan, timetable(), stores_reference());
  if (resumed_) saver.restore(*resumed_, load_resumed_);
  load_resumed_ = nullptr;  // A mapped file would keep its disk space when its checkpoint is pruned.
  const Stopwatch stopwatch;
  const Request request = choose_rate(trainer);
  if (!schedule_->peak_rate()) return result_after(0, true);
  if (lender_ != nullptr) lender_->on_loaded(session_, *prompting_, record_);
  ranks_.exchange();
  observer_.on_status(fmt::format("Training {} parameters for {} steps on {} samples, using {}{}",
                                  trainable_count(plan_.spec), timetable().total_steps, data_.train.size(),
                                  plan_.compute.description(), processes_.description(plan_.trainer.sharding)));

  if (ranks_.is_first()) {
    observer_.start(view_of({config_, model_, plan_, batch_, data_, audit_, timetable(), record_}), config_,
                    log.progress(), output_);
  }
  const TrainingJob job{.schedule = schedule_->rates(),
                        .stopping = stopping_rules_of(config_),
                        .source = *source_,
                        .timetable = timetable(),
                        .vocabulary = plan_.spec.decoder.vocabulary,
                        .memory_bytes = plan_.peak_bytes(),
                        .saver = saver,
                        .answers = answers_ ? &*answers_ : nullptr,
                        .request = request};
  const TrainingOutcome outcome = run_training(trainer, job, log, observer_);
  const int64_t steps = log.progress().step;
  if (outcome.ending == TrainingOutcome::Ending::Failed) {
    if (log.progress().updates == 0)
      fail({ErrorCode::Diverged}, "training stopped after step {}: {}", steps, outcome.reason);
    // What it learned is kept, but must not pass for a finished run or replace one.
    const std::filesystem::path folder = config_.output_dir / failed_run_name(steps);
    saver.save_failed_run();
    fail({ErrorCode::Diverged}, "training stopped after step {}: {}. The {} so far is in {}", steps, outcome.reason,
         weights_->noun(), folder.string());
  }
  if (outcome.ending == TrainingOutcome::Ending::FunctionFailed) {
    if (steps == 0) throw InputError(outcome.reason);
    refuse("{}; mend that, and resume from {}", outcome.reason,
           ranks_.is_first() ? saver.last_checkpoint().string() : "the last checkpoint");
  }
  if (outcome.ending == TrainingOutcome::Ending::Finished) {
    observer_.take_result_from(config_.saving.ends_with_best() ? saver.load_best() : steps);
    hand_back(trainer);
    saver.save_result();
    note_limits_of_servers(model_.lora(), config_, notify_);
  } else {
    if (steps > 0) hand_back(trainer);
    saver.secure_checkpoint();
  }
  TrainResult result = result_after(steps, outcome.ending == TrainingOutcome::Ending::Interrupted);
  result.seconds = stopwatch.seconds();
  result.checkpoint = saver.last_checkpoint();
  if (lender_ != nullptr && steps > 0)
    lender_->on_saved(result.interrupted ? result.checkpoint : result.output_dir, ranks_);
  return result;
}

}  // namespace

TrainResult train_with(RunRanks& processes, ModelLender* lender) {
  struct OnDevice {
    Compute compute;
    std::optional<TrainingRun> run;
  };
  auto held = std::make_unique<OnDevice>();
  TrainResult result;
  try {
    const SessionPlan* loaded = loaded_plan(lender);
    held->compute = loaded != nullptr ? loaded->compute : processes.open_compute();
    result = held->run.emplace(processes, held->compute, lender).train();
  } catch (const std::exception& error) {
    // Freeing memory that a stuck transport still uses would crash, or hang.
    const bool is_free = processes.ranks().abandon(error);
    if (held->run) held->run->reports().abandon(error);
    if (!is_free) std::ignore = held.release();
    throw;
  }
  held->run->reports().finish(result);
  held->run.reset();  // A transport may need memory to close.
  processes.close();
  return result;
}

}  // namespace burnish
