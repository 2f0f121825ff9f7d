#pragma once

#include "run/epoch_order.h"
#include "run/sample_feed.h"
#include "run/step_source.h"

namespace burnish {

/// Steps on the samples of a data set, for supervised and preference training.
class DatasetSource final : public StepSource {
 public:
  /// The data and the observer must outlive this.
  DatasetSource(const DatasetSplit& data, const PreferenceOptions& preference, const BatchOptions& batch,
                bool began_in_version_1, Observer& observer);

  int64_t longest_sample() const override { return training_.longest_sequence(); }
  void complete_needs(const Compute& compute, Needs& needs) override;
  DataExtent extent(double epochs) const override;
  void start(Trainer& trainer, const Plan& plan, const Timetable& timetable, bool keeps_reference) override;
  Step take(Trainer& trainer, int64_t number, double learning_rate) override;
  Evaluation evaluate(Trainer& trainer, int64_t step) override;
  std::optional<double> loss_on(Trainer& trainer, int64_t number) override;

  /// For steps that are not the run's. The list lasts until the next call.
  const StepSamples& samples_of(int64_t number) { return order_.samples_of(number - 1); }
  const SampleFeed& feed() const { return training_; }

 private:
  int64_t room_for_image_vectors(const Plan& plan, int ranks) const;

  SampleFeed training_;
  SampleFeed evaluation_;
  EpochOrder order_;
  bool began_in_version_1_;
  bool computes_on_host_ = false;
  bool has_memory_limit_ = false;
  int64_t image_room_ = 0;            ///< For a frozen tower's results, in bytes.
  bool sees_training_again_ = false;  ///< If not, only the evaluation's images are worth that room.
  Observer& observer_;
};

}  // namespace burnish
