#include "run/dataset_source.h"

#include <algorithm>

#include <fmt/core.h>

namespace burnish {

DatasetSource::DatasetSource(const DatasetSplit& data, const PreferenceOptions& preference, const BatchOptions& batch,
                             bool began_in_version_1, Observer& observer)
    : training_(data.train, preference, batch.sequence_len),
      evaluation_(data.validation, preference, batch.sequence_len),
      order_(data.train.lengths(), batch),
      began_in_version_1_(began_in_version_1),
      observer_(observer) {}

void DatasetSource::complete_needs(const Compute& /*compute*/, Needs& needs) {
  needs.step_tokens = std::min(needs.step_tokens, training_.samples().tokens());
  needs.longest_sample = std::max(needs.longest_sample, evaluation_.longest_sequence());
}

DataExtent DatasetSource::extent(double epochs) const {
  const StepPlanner& steps = order_.planner();
  return {.steps_per_epoch = steps.steps_per_epoch(),
          .total_steps = began_in_version_1_ ? steps.total_steps_of_version_1(epochs) : steps.total_steps(epochs),
          .has_evaluation_data = !evaluation_.samples().empty()};
}

void DatasetSource::start(Trainer& trainer, const Plan& /*plan*/, const Timetable& /*timetable*/,
                          bool keeps_reference) {
  if (!keeps_reference) return;
  observer_.on_status(fmt::format("Scoring {} samples with the reference model",
                                  training_.samples().size() + evaluation_.samples().size()));
  training_.store_reference(trainer);
  evaluation_.store_reference(trainer);
}

StepSource::Step DatasetSource::take(Trainer& trainer, int64_t number, double learning_rate) {
  const StepSamples& samples = order_.samples_of(number - 1);
  const Dataset& data = training_.samples();
  Step step{.result = training_.step(trainer, samples, number, learning_rate),
            .first_row = data.origin(samples.front())};
  for (const int64_t index : samples) step.tokens += data[index].length();
  return step;
}

std::optional<double> DatasetSource::loss_on(Trainer& trainer, int64_t number) {
  return training_.evaluate(trainer, order_.samples_of(number - 1)).loss;
}

}  // namespace burnish
