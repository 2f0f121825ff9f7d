#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "config/sharding.h"
#include "core/error.h"
#include "data/load.h"
#include "io/notices.h"
#include "platform/hash.h"
#include "results/choice.h"
#include "results/identity.h"
#include "results/inspection.h"
#include "run/describe_run.h"
#include "run/run_reports.h"
#include "run/run_saver.h"
#include "run/stopwatch.h"
#include "run/training_loop.h"
#include "session/find_prompting.h"
#include "session/memory.h"
#include "session/run_data.h"
#include "session/run_ranks.h"
#include "session/unlearned_tokens.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

Workload workload_of(const DatasetSplit& data, const RunConfig& config) {
  const int64_t longest = SampleFeed(data.train, config).longest_sequence();
  return {.longest_sample = std::max(longest, SampleFeed(data.validation, config).longest_sequence()),
          .step_tokens = std::min(step_tokens_of_rank(config, longest), data.train.tokens()),
          .eight_bit_state = config.optimizer.eight_bit,
          .b_rate_ratio = config.optimizer.b_rate_ratio,
          .noise_alpha = config.neftune_noise_alpha,
          .preference = config.preference,
          .sharding = config.ranks.sharding};
}

/// Axolotl scales the noise by the length of a micro-batch's rows, and with packing it has one long row.
NoiseOptions noise_of(const RunConfig& config) {
  const BatchOptions& batch = config.batch;
  return {.alpha = config.neftune_noise_alpha,
          .length = batch.sample_packing ? batch.micro_batch_size * batch.sequence_len : 0};
}

/// A run must not move, replace or remove what it starts from.
void check_output_dir(const RunConfig& config, const std::filesystem::path& base) {
  if (is_same_folder(config.output_dir, base))
    refuse("{}: `output_dir` is the base model's own folder; choose another", config.place_of("output_dir"));
  for (const auto& [key, folder] : {std::pair{"base_model", base}, {"lora_model_dir", config.lora_model_dir}}) {
    if (folder.empty() || !output_folder_may_move(config.output_dir, folder)) continue;
    refuse(
        "{}: `{}` is in `output_dir`, and this run may move or remove it; copy it elsewhere, or choose another "
        "`output_dir`",
        config.place_of(key), key);
  }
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
  TrainingRun(RunRanks& processes, const Compute& compute)
      : processes_(processes),
        ranks_(processes.ranks()),
        observer_(processes.observer()),
        notify_(notices_to(observer_)),
        config_(processes.config()),
        compute_(compute),
        output_(config_.output_dir, config_.saving.total_limit, notify_) {
    check_output_dir(config_, config_.base_model);
    if (ranks_.is_first()) output_.lock();
    resumed_ = find_checkpoint(config_, notify_);
    require_same(ranks_, std::to_string(resumed_ ? resumed_->progress.step : -1), "found another checkpoint to resume",
                 "put it on a file system that all machines share");
    if (resumed_) keep_batch_size(*resumed_, config_, notify_);
    open_model();
    record_.batch_ranks = config_.ranks.batch_ranks;
    record_.inherited_steps = resumed_ ? resumed_->record.inherited_steps : 0;
    const int64_t time = resumed_ && !resumed_->is_foreign() ? resumed_->record.template_time : start_of_today();
    record_.template_time = std::stoll(ranks_.exchange(std::to_string(time)).front());  // Clocks may differ.
    config_.data.template_time = record_.template_time;

    ranks_.in_turn([this] { load_data(); });
    plan_memory();
    weights_.emplace(config_, *model_, spec_);
    plan_steps();
    describe_run();
    if (resumed_) prepare_to_resume();
    compare_ranks();
    observer_.on_status(describe_plan(record_.plan, spec_, budget_));
    if (!ranks_.is_first()) return;
    prepare_output_folder(config_.output_dir);  // It also frees what an interrupted save left.
    check_disk_space();
    output_.claim(record_.run, resumed_ ? resumed_->folder : "");
  }

  TrainResult train();
  RunReports& reports() { return observer_; }

 private:
  bool began_in_version_1() const { return resumed_ && resumed_->began_in_version_1(); }

  void open_model() {
    if (began_in_version_1()) record_.first_version = 1;
    config_.data.accepts_losses = began_in_version_1();
    if (!config_.is_full() && !tokenizer::is_valid_utf8(config_.base_model)) {
      refuse("{}: `base_model` is not valid UTF-8, so the adapter could not name it; rename the folder, or link to it",
             config_.place_of("base_model"));
    }
    if (!resumed_) refuse_unfinished_start(config_);
    const Purpose purpose = began_in_version_1() ? Purpose::ResumeVersion1 : Purpose::Train;
    ranks_.in_turn([&] { model_ = std::make_unique<RunModel>(config_, purpose, observer_); });
    check_output_dir(config_, model_->folder());
    if (!config_.lora_model_dir.empty()) observer_.on_status("Starting from " + model_->source().description());
  }

  void load_data() {
    RunData loaded = load_run_data(config_, model_->tokenizer(), model_->config(), observer_);
    prompting_.emplace(prompting_of_run(config_, model_->tokenizer(), loaded, notify_));
    result_files_.emplace(model_->source(), model_->config(), *prompting_,
                          config_.is_full() ? ResultFiles::Kind::WholeModel : ResultFiles::Kind::Adapter);
    revised_rows_ = loaded.revised_rows;
    config_.set_sequence_len(loaded.sequence_len);
    observer_.on_status(audit_ = loaded.audit);
    data_ = split_run_data(std::move(loaded), config_);
    workload_ = workload_of(data_, config_);
    if (workload_.longest_sample > model_->config().max_positions) {
      notify_(fmt::format("the longest sample has {} tokens, but the model was made for {}", workload_.longest_sample,
                          model_->config().max_positions));
    }
  }

  /// A run that cannot fit is refused before the download, though only the weights say how they are quantised, and so
  /// which kernels it needs.
  void plan_memory() {
    budget_ = memory_budget(compute_, config_.device.memory_limit, notify_);
    budget_.limit = static_cast<int64_t>(std::ranges::min(ranks_.gather(static_cast<double>(budget_.limit))));
    budget_.overhead = static_cast<int64_t>(ranks_.maximum(static_cast<double>(budget_.overhead)));
    spec_ = model_->spec(compute_.dtype);
    if (resumed_ && !resumed_->is_foreign() && !config_.master_weights && spec_.dtype == DType::BF16)
      config_.master_weights = JsonField(resumed_->record.run, "")["settings"]["master_weights"].boolean_or(true);
    const bool keeps = keeps_masters(compute_, spec_, workload_, budget_, config_.master_weights, notify_);
    config_.master_weights = spec_.master_weights = ranks_.sum(keeps ? 0 : 1) == 0;
    settle_stage(config_, spec_.master_weights, notify_);
    const auto plan = [this] {
      record_.plan = plan_that_fits(compute_, spec_, workload_, budget_, config_.place_of("memory_limit"));
    };
    plan();
    ranks_.in_turn([this] { model_->weights(); });
    const bool keeps_rows = resumed_ && (resumed_->is_foreign() || began_in_version_1());
    const bool has_more_rows = !keeps_rows && train_unlearned_tokens(data_.train, *model_, config_, notify_);
    const ModelSpec guessed = std::exchange(spec_, model_->spec(compute_.dtype));
    spec_.master_weights = guessed.master_weights;
    check_kernels(compute_, spec_, workload_, processes_.own_notices());
    if (has_more_rows || !spec_.quantized.empty() || spec_.mxfp4 != guessed.mxfp4 ||
        !compute_.backend->switched_ops().empty())
      plan();
  }

  void plan_steps() {
    const StepPlanner& steps = steps_.emplace(data_.train.lengths(), config_.batch);
    const double epochs = config_.timing.num_epochs;
    const int64_t own = began_in_version_1() ? steps.total_steps_of_version_1(epochs) : steps.total_steps(epochs);
    timetable_ =
        make_timetable(config_.timing, {.steps_per_epoch = steps.steps_per_epoch(),
                                        .total_steps = record_.inherited_steps > 0 ? record_.inherited_steps : own,
                                        .has_evaluation_data = !data_.validation.empty()});
    check_rates();
  }

  void check_rates() const {
    const int64_t steps = timetable_.total_steps;
    const int64_t warmup = config_.scheduler == "constant" ? 0 : timetable_.warmup_steps;
    if (config_.learning_rate == 0) {
      notify_(config_.place_of("learning_rate") + ": `learning_rate` is 0, so this run trains nothing");
    } else if (warmup >= steps) {
      const std::string_view key = config_.timing.warmup_ratio ? "warmup_ratio" : "warmup_steps";
      notify_(fmt::format("{}: the warm-up takes {} steps and the run has {}, so it {}; lower `{}`",
                          config_.place_of(key), warmup, steps,
                          steps == 1 ? "trains nothing, at rate 0" : "never reaches `learning_rate`", key));
    }
  }

  void describe_run() {
    record_.run.set("settings", {});
    record_.run.set("data", data_fingerprint(data_));
    record_.run.set("model", model_->source().fingerprint());
    if (began_in_version_1()) keep_revised_run(*resumed_, revised_rows_, record_, timetable_, notify_);
    record_.run.set("settings", training_settings(config_, model_->lora(), timetable_, compute_.dtype));
    record_.result = to_json(record_of_training(config_, model_->source(), model_->config(), *prompting_));
    record_.data_settings = data_settings(config_);
    constexpr std::string_view kPrecisions[] = {"auto", "fp32", "bf16", "fp16"};
    record_.precision = kPrecisions[static_cast<size_t>(config_.device.precision)];
    record_.computed_by = fmt::format("Burnish {} on {}", version(), compute_.description());
    if (const auto ops = compute_.backend->switched_ops(); !ops.empty())
      record_.computed_by += fmt::format(" with `reference_ops` {}", fmt::join(ops, ", "));
    if (compute_.is_host()) record_.computed_by += fmt::format(", {} threads", config_.device.threads);
    record_.computed_by += processes_.description(config_.ranks.sharding);
  }

  /// Ranks that differ in any of these would train nonsense, or wait for each other at different places.
  void compare_ranks() const {
    if (ranks_.is_alone()) return;
    const JsonField run(record_.run, "");
    const Json course = Json::Array{run["settings"].json(),   config_.ranks.sharding.stage,
                                    timetable_.eval_steps,    timetable_.save_steps,
                                    timetable_.logging_steps, config_.saving.only_model,
                                    config_.tracks_best(),    config_.saving.early_stopping_patience};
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
      refuse_changes(checkpoint, changed_settings(JsonField(adapter, name), adapter_settings(model_->lora()), config_));
    });
    if (checkpoint.progress.step > timetable_.total_steps) {
      refuse("{}: is at step {}, but this run has only {}; raise `max_steps`", name, checkpoint.progress.step,
             timetable_.total_steps);
    }
    observer_.on_status(
        fmt::format("Resuming from {}, after step {} of {}", name, checkpoint.progress.step, timetable_.total_steps));
    if (checkpoint.is_foreign()) {
      notify_(
          fmt::format("another trainer wrote {}: its weights, step and schedule go on, with fresh optimizer moments "
                      "and Burnish's order of samples. Only `max_steps` changes the schedule's length",
                      name));
      return;
    }
    if (!checkpoint.optimizer_updates) {
      notify_(
          fmt::format("{} was saved with `save_only_model`, so the run goes on with fresh optimizer moments and is no "
                      "longer byte-exact",
                      name));
    }
    if (checkpoint.record.computed_by != record_.computed_by) {
      notify_(fmt::format("{} comes from {}, and this is {}, so the run may be no longer byte-exact", name,
                          checkpoint.record.computed_by, record_.computed_by));
    }
    record_.plan = plan_to_resume(checkpoint, record_.plan, compute_, spec_, workload_, budget_, notify_);
  }

  /// The reference model is the one that the run starts with, which adapters that are off may not give.
  bool stores_reference() const {
    return config_.preference.has_reference() && (config_.precomputes_reference || !spec_.trained.empty() ||
                                                  !spec_.trained_tokens.empty() || !config_.lora_model_dir.empty());
  }

  void check_disk_space() {
    constexpr int64_t kLogAndHeaderBytes = 1 << 20;
    const int64_t value_bytes = trainable_count(spec_) * size_of(DType::F32);
    const int64_t final_bytes = weights_->bytes() + result_files_->bytes() + kLogAndHeaderBytes;
    const int64_t state_bytes = config_.saving.only_model ? 0
                                                          : record_.plan.state_bytes * ranks_.size() +
                                                                (weights_->rounds_values() ? value_bytes : 0);
    const int64_t checkpoints = timetable_.saves_beyond(resumed_ ? resumed_->progress.step : 0);
    const int64_t needed = output_.bytes_needed({.checkpoint_bytes = final_bytes + state_bytes,
                                                 .final_bytes = final_bytes,
                                                 .checkpoints = checkpoints,
                                                 .keeps_best = config_.tracks_best(),
                                                 .starts_afresh = !resumed_});
    output_.keep_room(2 * final_bytes + state_bytes);
    if (const auto free = free_disk_bytes(config_.output_dir); free && *free < needed) {
      refuse(
          "{}: the {} and the checkpoints need {} of disk space, but only {} is free; free some, choose another "
          "`output_dir`, or lower `save_total_limit`",
          config_.output_dir.string(), weights_->noun(), format_bytes(needed), format_bytes(*free));
    }
  }

  RunRanks& processes_;
  Ranks& ranks_;
  RunReports observer_;
  Notify notify_;
  RunConfig config_;
  const Compute& compute_;
  std::unique_ptr<RunModel> model_;
  OutputFolder output_;
  std::optional<Checkpoint> resumed_;
  std::optional<TrainedWeights> weights_;
  TrainedWeights::Loader load_resumed_;
  std::optional<Prompting> prompting_;
  std::optional<ResultFiles> result_files_;
  int64_t revised_rows_ = 0;
  DatasetSplit data_;
  std::string audit_;
  Workload workload_;
  MemoryBudget budget_;
  ModelSpec spec_;
  std::optional<StepPlanner> steps_;
  Timetable timetable_;
  RunRecord record_;
  std::optional<Trainer> trainer_;  ///< After an error, the transport must let go of its memory first.
};

TrainResult TrainingRun::train() {
  ranks_.exchange();  // The output folder is ready.
  Trainer& trainer = trainer_.emplace(*compute_.backend, spec_, record_.plan,
                                      TrainerOptions{.optimizer = config_.optimizer,
                                                     .seed = config_.batch.seed,
                                                     .noise = noise_of(config_),
                                                     .sharding = config_.ranks.sharding,
                                                     .ranks = &ranks_});
  TrainingLog log(timetable_, steps_->steps_per_epoch(), config_.batch.micro_batch_size,
                  resumed_ ? resumed_->progress : Progress{});
  RunSaver saver({config_, *weights_, *result_files_, record_, trainer, log}, output_, observer_);
  model_->load_into(trainer);
  SampleFeed training_data(data_.train, config_);
  SampleFeed evaluation_data(data_.validation, config_);
  if (stores_reference()) {  // Before a checkpoint replaces the starting weights.
    observer_.on_status(
        fmt::format("Scoring {} samples with the reference model", data_.train.size() + data_.validation.size()));
    training_data.store_reference(trainer);
    evaluation_data.store_reference(trainer);
  }
  if (resumed_) saver.restore(*resumed_, load_resumed_);
  load_resumed_ = nullptr;  // A mapped file would keep its disk space when its checkpoint is pruned.
  ranks_.exchange();
  observer_.on_status(fmt::format("Training {} parameters for {} steps on {} samples, using {}{}",
                                  trainable_count(spec_), timetable_.total_steps, data_.train.size(),
                                  compute_.description(), processes_.description(config_.ranks.sharding)));

  if (ranks_.is_first()) {
    observer_.start(view_of({config_, *model_, spec_, data_, audit_, timetable_, compute_, record_.plan, budget_}),
                    config_, log.progress(), output_);
  }
  const Stopwatch stopwatch;
  const TrainingJob job{config_,
                        training_data,
                        evaluation_data,
                        *steps_,
                        timetable_,
                        spec_.decoder.vocabulary,
                        record_.plan.arena_bytes() + budget_.overhead,
                        saver};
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
  if (outcome.ending == TrainingOutcome::Ending::Finished) {
    observer_.take_result_from(config_.saving.ends_with_best() ? saver.load_best() : steps);
    saver.save_result();
    note_limits_of_servers(model_->lora(), config_, notify_);
  } else {
    saver.secure_checkpoint();
  }
  return {.output_dir = config_.output_dir,
          .steps = steps,
          .seconds = stopwatch.seconds(),
          .interrupted = outcome.ending == TrainingOutcome::Ending::Interrupted,
          .checkpoint = saver.last_checkpoint(),
          .is_whole_model = config_.is_full(),
          .rank = ranks_.rank()};
}

TrainResult train_with(RunRanks& processes) {
  struct OnDevice {
    Compute compute;
    std::optional<TrainingRun> run;
  };
  auto held = std::make_unique<OnDevice>();
  TrainResult result;
  try {
    held->compute = processes.open_compute();
    result = held->run.emplace(processes, held->compute).train();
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

}  // namespace

TrainResult train(const ConfigSource& source, Observer& observer) {
  RunRanks processes(source, observer, RunRanks::Starts::Nothing);
  return train_with(processes);
}

TrainResult train_on_all_devices(const ConfigSource& source, Observer& observer) {
  RunRanks processes(source, observer, RunRanks::Starts::ThisProgram);
  return train_with(processes);
}

}  // namespace burnish
