#include <cmath>

#include "burnish/commands.h"
#include "core/error.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"
#include "engine/training_loop.h"

namespace burnish {

Evaluation evaluate(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  const Compute compute = open_compute(config.device, config.place_of("device"), notify);
  RunModel model(config, RunModel::Use::AsItIs, observer);
  const TokenizerFiles tokenizer(model.folder(), config.tokenizer);
  RunData loaded = load_run_data(config, tokenizer, model.config().decoder.vocabulary, observer);
  observer.on_status(loaded.audit);

  const DatasetSplit data = split_run_data(std::move(loaded), config);
  const Dataset& samples = data.validation.empty() ? data.train : data.validation;
  const Workload workload{.longest_sample = longest_sample(samples), .step_tokens = samples.tokens(), .trains = false};
  const auto trainer = load_without_training(model, compute, workload, config, notify);
  observer.on_status(fmt::format("Evaluating {} on {} {} samples, using {}",
                                 config.lora_model_dir.empty() ? config.base_model : config.lora_model_dir.string(),
                                 samples.size(), data.validation.empty() ? "training" : "evaluation",
                                 compute.description()));
  const Evaluation evaluation = evaluate_on(*trainer, samples);
  if (!std::isfinite(evaluation.loss)) fail("the loss is not finite; check the weights of the model and its adapter");
  return evaluation;
}

}  // namespace burnish
