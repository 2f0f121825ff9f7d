#pragma once

#include <utility>
#include <vector>

#include "data/step_planner.h"

namespace burnish {

/// The samples of each batch of a run, through all its epochs. It keeps the epoch that was last asked for.
class EpochOrder {
 public:
  EpochOrder(std::vector<int64_t> lengths, const BatchOptions& options) : planner_(std::move(lengths), options) {}

  const StepPlanner& planner() const { return planner_; }

  /// `batch` counts from 0.
  const StepSamples& samples_of(int64_t batch) {
    const int64_t number = batch / planner_.steps_per_epoch();
    if (std::exchange(epoch_number_, number) != number) epoch_ = planner_.epoch(number);
    return epoch_[batch % planner_.steps_per_epoch()];
  }

 private:
  StepPlanner planner_;
  int64_t epoch_number_ = -1;
  std::vector<StepSamples> epoch_;
};

}  // namespace burnish
