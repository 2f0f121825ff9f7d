#pragma once

#include <cstdint>
#include <string>

#include "burnish/observer.h"
#include "data/dataset.h"
#include "data/step_planner.h"
#include "engine/config/run_config.h"
#include "engine/timetable.h"
#include "train/trainer.h"

namespace burnish {

struct TrainingJob {
  const RunConfig& config;
  const DatasetSplit& data;
  const StepPlanner& steps;
  Timetable timetable;
  int64_t memory_bytes = 0;  ///< For the reports.
};

struct TrainingOutcome {
  int64_t steps = 0;
  int64_t updates = 0;      ///< Steps that were not skipped.
  std::string stopped_for;  ///< Empty if the run is complete.
  std::string trainer_state;
};

/// Runs every step and evaluation. A step that is not finite is skipped, and a few in a row stop the run.
TrainingOutcome run_training(Trainer& trainer, const TrainingJob& job, Observer& observer);

Evaluation evaluate_on(Trainer& trainer, const Dataset& data);

}  // namespace burnish
