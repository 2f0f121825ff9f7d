#include <cmath>

#include "burnish/commands.h"
#include "core/error.h"
#include "io/notices.h"
#include "results/choice.h"
#include "results/inspection.h"
#include "run/sample_feed.h"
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

}  // namespace

Evaluation evaluate(const ConfigSource& source, Observer& observer, const EvaluateOptions& options) {
  const Notify notify = notices_to(observer);
  RunConfig config = read_run_config(source, notify);
  config = options.base ? without_adapter(config) : with_result(config, Purpose::Score, observer);
  const Compute compute = open_compute(config.device, config.place_of("device"), notify);
  RunModel model(config, Purpose::Score, observer);
  RunData loaded = load_run_data(config, model.tokenizer(), model.config(), observer);
  config.set_sequence_len(loaded.sequence_len);
  observer.on_status(loaded.audit);

  const DatasetSplit data = split_run_data(std::move(loaded), config);
  const Dataset& samples = data.validation.empty() ? data.train : data.validation;
  SampleFeed feed(samples, config);
  const Workload workload{.longest_sample = feed.longest_sequence(),
                          .step_tokens = samples.tokens(),
                          .trains = false,
                          .preference = config.preference};
  if (config.preference.has_reference()) {
    if (std::optional<RunConfig> other = reference_of(source, config, model)) {
      RunModel reference(*other, Purpose::Compare, observer, model.config().decoder.vocabulary);
      check_is_base_of(model.source(), reference.source());
      observer.on_status("The reference is " + reference.source().description());
      feed.store_reference(*load_without_training(reference, compute, workload, *other, notify));
    } else if (config.lora_model_dir.empty()) {
      notify("nothing was trained, so the model is its own reference, and every reward is 0");
    }
  }
  const auto trainer = load_without_training(model, compute, workload, config, notify);
  observer.on_status(fmt::format("Evaluating {}, with {} {} samples, using {}", model.source().description(),
                                 samples.size(), data.validation.empty() ? "training" : "evaluation",
                                 compute.description()));
  const Evaluation evaluation = feed.evaluate(*trainer);
  if (!std::isfinite(evaluation.loss)) fail("the loss is not finite; check the weights of the model and its adapter");
  return evaluation;
}

}  // namespace burnish
