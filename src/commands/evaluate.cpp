#include <cmath>

#include "burnish/commands.h"
#include "core/error.h"
#include "io/notices.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "run/rollouts/rollout_source.h"
#include "run/sample_feed.h"
#include "session/find_prompting.h"
#include "session/run_data.h"
#include "session/run_model.h"

namespace burnish {
namespace {

/// The config as it was for training: without the options that only say which weights to score.
RunConfig config_of_training(ConfigSource source, const RunConfig& scored) {
  std::erase_if(source.overrides, [&](const Override& one) {
    const bool names_result = one.key == "base_model" && one.value == scored.base_model &&
                              is_output_of_run(scored.output_dir, one.value) && scored.lora_model_dir.empty();
    return names_result || one.key == "lora_model_dir";
  });
  return read_run_config(source, [](const std::string& /*heard before*/) {});
}

/// The model that training began with, and so compared with. Nothing if that is the scored one with its adapter off.
std::optional<RunConfig> reference_of(const ConfigSource& source, const RunConfig& scored, RunModel& model) {
  const std::optional<ResultRecord>& record = model.source().record();
  const RunConfig training = config_of_training(source, scored);
  const bool is_whole = scored.lora_model_dir.empty();
  if (is_whole && scored.base_model == training.base_model) return std::nullopt;
  RunConfig reference = without_adapter(is_whole ? training : scored);
  if (record && record->had_reference && record->start) {
    reference.lora_model_dir = find_starting_adapter(*record->start, training);
    if (!reference.lora_model_dir.empty()) return reference;
    refuse(
        "{}: was trained against the adapter that it began with, which is not to be found as it was then; name it in "
        "the config file, as `lora_model_dir`",
        is_whole ? scored.base_model : scored.lora_model_dir.string());
  }
  // An adapter that replaces rows of the embedding or the head cannot be turned off.
  if (is_whole || !model.lora().saved.empty() || !model.lora().tokens.empty()) return reference;
  return std::nullopt;
}

/// A whole model opens without its base, so nothing else has compared them.
void check_is_base_of(const ModelSource& scored, ModelSource& reference) {
  const std::optional<ResultRecord>& record = scored.record();
  if (!scored.adapter_folder().empty() || !record || record->base == reference.fingerprint()) return;
  refuse("{}: is not the model that {} was trained from, so it cannot be the reference; name that one as `base_model`",
         reference.base_folder().string(), scored.base_folder().string());
}

/// Has the feed score its samples with the reference model, unless that is the scored one with its adapter off.
void store_reference(SampleFeed& feed, const ConfigSource& source, RunModel& scored, const Compute& compute,
                     const Needs& needs, Observer& observer) {
  const std::optional<RunConfig> config = reference_of(source, scored.run_config(), scored);
  if (!config) {
    if (scored.run_config().lora_model_dir.empty())
      observer.on_notice("nothing was trained, so the model is its own reference, and every reward is 0");
    return;
  }
  RunModel reference(*config, Purpose::Compare, observer, scored.config().decoder.vocabulary);
  check_is_base_of(scored.source(), reference.source());
  if (needs.largest_image > 0) reference.see_images(scored.run_config().data.images);
  observer.on_status("The reference is " + reference.source().description());
  feed.store_reference(Session(plan_session(compute, reference, needs, notices_to(observer)), reference).trainer());
}

void announce(RunModel& model, const DatasetSplit& data, const Compute& compute, Observer& observer) {
  const bool has_own = !data.validation.empty();
  observer.on_status(fmt::format("Evaluating {}, with {} {} samples, using {}", model.source().description(),
                                 (has_own ? data.validation : data.train).size(), has_own ? "evaluation" : "training",
                                 compute.description()));
}

/// The rewards are what counts, so the loss leaves out the reference model.
Evaluation evaluate_rollouts(RunModel& model, const RunData& loaded, const DatasetSplit& data, const Compute& compute,
                             Observer& observer) {
  const Notify notify = notices_to(observer);
  RunConfig config = model.run_config();
  config.preference.beta = config.grpo.policy.beta = 0;
  config.ranks.sharding = {};
  const Prompting prompting = prompting_of_run(config, model.tokenizer(), loaded, notify);
  RolloutSource source({config, model, prompting, *loaded.prompt_rows, data, loaded.batch, observer});
  Needs needs = needs_of_training(config, loaded.batch, source.longest_sample());
  needs.trainer.trains = false;
  needs.largest_image = loaded.largest_image();
  source.complete_needs(compute, needs);
  Session session(plan_session(compute, model, needs, notify), model);
  announce(model, data, compute, observer);
  source.start(session.trainer(), session.plan().memory, {}, false);
  try {
    return source.evaluate(session.trainer(), 0);
  } catch (const FunctionError& error) {
    throw InputError(error.exact_message());
  }
}

}  // namespace

Evaluation evaluate(const ConfigSource& source, Observer& observer, const EvaluateOptions& options) {
  const Notify notify = notices_to(observer);
  const RunConfig given = read_run_config(source, notify);
  const RunConfig chosen = options.base ? without_adapter(given) : with_result(given, Purpose::Score, observer);
  const Compute compute = open_compute(chosen.device, notify);
  RunModel model(chosen, Purpose::Score, observer);
  const RunConfig& config = model.run_config();
  const RunData loaded = load_run_data(config, model, observer);
  observer.on_status(loaded.audit);

  const DatasetSplit data = split_run_data(loaded, config);
  if (loaded.prompt_rows) return evaluate_rollouts(model, loaded, data, compute, observer);
  const Dataset& samples = data.validation.empty() ? data.train : data.validation;
  SampleFeed feed(samples, config.preference, loaded.batch.sequence_len);
  const Needs needs{.longest_sample = feed.longest_sequence(),
                    .step_tokens = samples.tokens(),
                    .preference = config.preference,
                    .largest_image = samples.largest_image()};
  if (config.preference.has_reference()) store_reference(feed, source, model, compute, needs, observer);
  Session session(plan_session(compute, model, needs, notify), model);
  announce(model, data, compute, observer);
  const Evaluation evaluation = feed.evaluate(session.trainer());
  if (!std::isfinite(evaluation.loss)) fail("the loss is not finite; check the weights of the model and its adapter");
  return evaluation;
}

}  // namespace burnish
