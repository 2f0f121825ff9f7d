#pragma once

#include <cstdint>
#include <string>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "config/timetable.h"
#include "data/step_planner.h"
#include "run/run_saver.h"
#include "run/sample_feed.h"
#include "run/training_log.h"
#include "train/trainer.h"

namespace burnish {

struct TrainingJob {
  const RunConfig& config;
  const SampleFeed& training_data;
  const SampleFeed& evaluation_data;
  const StepPlanner& steps;
  Timetable timetable;
  int64_t vocabulary = 0;
  int64_t memory_bytes = 0;  ///< For the reports.
  RunSaver& saver;
};

struct TrainingOutcome {
  enum class Ending : uint8_t { Finished, Interrupted, Failed };

  Ending ending = Ending::Finished;
  std::string reason;  ///< Why it failed.
};

/// Runs every step, evaluation and save from where `log` stands. A step that is not finite is skipped. The run
/// fails if a few in a row are, if the last one is, or if its loss diverges.
TrainingOutcome run_training(Trainer& trainer, const TrainingJob& job, TrainingLog& log, Observer& observer);

}  // namespace burnish
