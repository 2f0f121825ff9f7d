#include <algorithm>

#include "burnish/commands.h"
#include "core/error.h"
#include "engine/memory.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"
#include "engine/stopwatch.h"
#include "engine/training_loop.h"
#include "io/files.h"

namespace burnish {
namespace {

constexpr std::string_view kStateFile = "trainer_state.json";

/// LoRA leaves the embedding frozen, so a token with an all-zero row can be neither read nor learned.
void refuse_untrained_tokens(const Dataset& samples, const BaseWeights& weights, const ModelConfig& model,
                             const Tokenizer& tokenizer) {
  std::vector<int64_t> first_use(model.decoder.vocabulary, -1);
  std::vector<int32_t> used;
  for (int64_t index = 0; index < samples.size(); ++index) {
    for (const int32_t id : samples[index].input_ids) {
      if (first_use[id] >= 0) continue;
      first_use[id] = index;
      used.push_back(id);
    }
  }
  const std::vector<int32_t> untrained = weights.untrained_tokens(used);
  if (untrained.empty()) return;
  const int32_t id = untrained.front();
  refuse(
      "{}: the token `{}` (id {}) has an all-zero embedding in this model, which LoRA cannot train; use a model "
      "that was trained with it, such as the instruct version, or a format without it",
      samples.origin(first_use[id]).text(), tokenizer.token(id), id);
}

Workload workload_of(const DatasetSplit& data, const BatchOptions& batch) {
  const int64_t longest = longest_sample(data.train);
  const int64_t rows = batch.micro_batch_size * batch.gradient_accumulation_steps;
  return {.longest_sample = std::max(longest, longest_sample(data.validation)),
          .step_tokens = std::min(rows * (batch.sample_packing ? batch.sequence_len : longest), data.train.tokens())};
}

void check_output_folder(const RunConfig& config, const std::filesystem::path& model_folder, const Notify& notify) {
  std::error_code missing;
  if (std::filesystem::equivalent(config.output_dir, model_folder, missing)) {
    refuse("{}: `output_dir` is the base model's own folder; choose another", config.place_of("output_dir"));
  }
  prepare_output_folder(config.output_dir);
  if (path_exists(config.output_dir / "adapter_model.safetensors")) {
    notify(
        fmt::format("{} holds a finished run, which this one replaces when it ends; to keep it, stop now and change "
                    "`output_dir`",
                    config.output_dir.string()));
  }
}

}  // namespace

TrainResult train(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  config.require("learning_rate", "2e-4");
  const Compute compute = open_compute(config.device, config.place_of("device"), notify);
  RunModel model(config, RunModel::NewAdapter::Yes, observer);
  const ModelSpec spec = model.spec(compute.dtype);

  const TokenizerFiles tokenizer(model.folder(), config.tokenizer);
  RunData loaded = load_run_data(config, tokenizer, spec.decoder.vocabulary, notify);
  observer.on_status(loaded.audit);
  const DatasetSplit data = split_run_data(std::move(loaded), config);
  const Workload workload = workload_of(data, config.batch);
  if (workload.longest_sample > model.config().max_positions) {
    notify(fmt::format("the longest sample has {} tokens, but the model was made for {}", workload.longest_sample,
                       model.config().max_positions));
  }
  refuse_untrained_tokens(data.train, model.weights(), model.config(), tokenizer.tokenizer());

  const MemoryBudget budget = memory_budget(compute, config.device.memory_limit, notify);
  const Plan plan = plan_that_fits(compute, spec, workload, budget, config.place_of("memory_limit"));
  observer.on_status(describe_plan(plan, spec, budget));
  check_output_folder(config, model.folder(), notify);
  const auto tokenizer_files = tokenizer.output_files(dataset_template(config));

  const StepPlanner steps(data.train.lengths(), config.batch);
  const DataExtent extent{.steps_per_epoch = steps.steps_per_epoch(),
                          .total_steps = steps.total_steps(config.timing.num_epochs),
                          .has_evaluation_data = !data.validation.empty()};
  const TrainingJob job{config, data, steps, make_timetable(config.timing, extent),
                        plan.arena_bytes() + budget.overhead};
  Trainer trainer(*compute.backend, spec, plan, {.optimizer = config.optimizer, .seed = config.batch.seed});
  model.load_into(trainer);
  observer.on_status(fmt::format("Training {} parameters for {} steps on {} samples, using {}", trainable_count(spec),
                                 job.timetable.total_steps, data.train.size(), compute.description()));
  const Stopwatch stopwatch;
  const TrainingOutcome outcome = run_training(trainer, job, observer);
  if (outcome.updates == 0) fail("training stopped after step {}: {}", outcome.steps, outcome.stopped_for);

  // A run that stopped early is kept, but must not pass for a finished one or replace it.
  const bool stopped = !outcome.stopped_for.empty();
  const auto folder = stopped ? config.output_dir / fmt::format("stopped-at-{}", outcome.steps) : config.output_dir;
  FileSet files(folder);
  add_peft_adapter(files, model.config(), {config.base_model, config.revision}, model.lora(),
                   trainer.decoder().parameters(), *compute.backend);
  for (const auto& file : tokenizer_files) files.add(file.name, file.content);
  files.add(kStateFile, outcome.trainer_state);
  files.commit();
  if (stopped) {
    fail("training stopped after step {}: {}. The adapter so far is in {}", outcome.steps, outcome.stopped_for,
         folder.string());
  }
  return {.output_dir = folder, .steps = outcome.steps, .seconds = stopwatch.seconds()};
}

}  // namespace burnish
