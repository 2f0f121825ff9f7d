#include "run/dataset_source.h"

#include <algorithm>

#include <fmt/core.h>

#include "platform/system.h"

namespace burnish {

DatasetSource::DatasetSource(const DatasetSplit& data, const PreferenceOptions& preference, const BatchOptions& batch,
                             bool began_in_version_1, Observer& observer)
    : training_(data.train, preference, batch.sequence_len),
      evaluation_(data.validation, preference, batch.sequence_len),
      order_(data.train.lengths(), batch),
      began_in_version_1_(began_in_version_1),
      observer_(observer) {}

void DatasetSource::complete_needs(const Compute& compute, Needs& needs) {
  computes_on_host_ = compute.is_host();
  has_memory_limit_ = compute.config.memory_limit.has_value();
  needs.step_tokens = std::min(needs.step_tokens, training_.samples().tokens());
  needs.longest_sample = std::max(needs.longest_sample, evaluation_.longest_sequence());
}

DataExtent DatasetSource::extent(double epochs) const {
  const StepPlanner& steps = order_.planner();
  return {.steps_per_epoch = steps.steps_per_epoch(),
          .total_steps = began_in_version_1_ ? steps.total_steps_of_version_1(epochs) : steps.total_steps(epochs),
          .has_evaluation_data = !evaluation_.samples().empty()};
}

/// A quarter of what the plan leaves of the host's memory. A `memory_limit` for the host has no room for them.
int64_t DatasetSource::room_for_image_vectors(const Plan& plan, int ranks) const {
  if (computes_on_host_ && has_memory_limit_) return 0;
  const int64_t planned = computes_on_host_ ? plan.activation_bytes + plan.trainable_bytes : 0;
  return std::max<int64_t>(0, host_memory().available / ranks - planned) / 4;
}

void DatasetSource::start(Trainer& trainer, const Plan& plan, const Timetable& timetable, bool keeps_reference) {
  if (trainer.decoder().tower() != nullptr) image_room_ = room_for_image_vectors(plan, trainer.ranks().size());
  sees_training_again_ = timetable.total_steps > order_.planner().steps_per_epoch() || training_.scores_reference();
  trainer.keep_image_vectors(sees_training_again_ ? image_room_ : 0);
  if (!keeps_reference) return;
  observer_.on_status(fmt::format("Scoring {} samples with the reference model",
                                  training_.samples().size() + evaluation_.samples().size()));
  training_.store_reference(trainer);
  evaluation_.store_reference(trainer);
}

StepSource::Step DatasetSource::take(Trainer& trainer, int64_t number, double learning_rate) {
  const StepSamples samples = order_.samples_of(number - 1);
  if (trainer.decoder().tower() != nullptr) training_.read_ahead(trainer, order_.samples_of(number));
  const Dataset& data = training_.samples();
  Step step{.result = training_.step(trainer, samples, number, learning_rate),
            .first_row = data.origin(samples.front())};
  for (const int64_t index : samples) step.tokens += data[index].length();
  return step;
}

Evaluation DatasetSource::evaluate(Trainer& trainer, int64_t /*step*/) {
  trainer.keep_image_vectors(image_room_);
  Evaluation evaluation = evaluation_.evaluate(trainer);
  trainer.keep_image_vectors(sees_training_again_ ? image_room_ : 0);
  return evaluation;
}

std::optional<double> DatasetSource::loss_on(Trainer& trainer, int64_t number) {
  return training_.evaluate(trainer, order_.samples_of(number - 1)).loss;
}

}  // namespace burnish
