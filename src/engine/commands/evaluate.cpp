#include <cmath>

#include "burnish/commands.h"
#include "core/error.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"
#include "engine/sample_feed.h"

namespace burnish {
namespace {

/// An adapter that replaces rows of the embedding or the head cannot be turned off, so the base model is loaded by
/// itself.
void store_base_as_reference(SampleFeed& feed, RunConfig config, const Compute& compute, const Workload& workload,
                             Observer& observer) {
  config.lora_model_dir.clear();
  RunModel base(config, RunModel::Use::AsItIs, observer);
  feed.store_reference(*load_without_training(base, compute, workload, config, notices_to(observer)));
}

}  // namespace

Evaluation evaluate(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  RunConfig config = read_run_config(source, notify);
  const Compute compute = open_compute(config.device, config.place_of("device"), notify);
  RunModel model(config, RunModel::Use::AsItIs, observer);
  const TokenizerFiles& tokenizer = model.tokenizer();
  RunData loaded = load_run_data(config, tokenizer, model.config(), observer);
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
    if (config.lora_model_dir.empty())
      notify("without `lora_model_dir` the model is its own reference, so every reward is 0");
    if (!model.lora().saved.empty() || !model.lora().tokens.empty())
      store_base_as_reference(feed, config, compute, workload, observer);
  }
  const auto trainer = load_without_training(model, compute, workload, config, notify);
  observer.on_status(fmt::format("Evaluating {} on {} {} samples, using {}",
                                 config.lora_model_dir.empty() ? config.base_model : config.lora_model_dir.string(),
                                 samples.size(), data.validation.empty() ? "training" : "evaluation",
                                 compute.description()));
  const Evaluation evaluation = feed.evaluate(*trainer);
  if (!std::isfinite(evaluation.loss)) fail("the loss is not finite; check the weights of the model and its adapter");
  return evaluation;
}

}  // namespace burnish
