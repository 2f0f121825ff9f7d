#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "config/timetable.h"
#include "data/step_planner.h"
#include "run/run_saver.h"
#include "run/sample_feed.h"
#include "run/training_log.h"
#include "train/schedule.h"
#include "train/trainer.h"

namespace burnish {

/// When a run ends before its last step, and which weights it ends with.
struct StoppingRules {
  std::optional<double> watchdog_threshold;
  int64_t watchdog_patience = 0;
  std::string watchdog_place;
  int64_t early_stopping_patience = 0;
  bool tracks_best = false;
  bool ends_with_best = false;
  std::string best_metric;  ///< As in SavingConfig.
};

/// These read the config's keys.
StoppingRules stopping_rules_of(const RunConfig& config);
Schedule schedule_of(const RunConfig& config, const Timetable& timetable);

class AnswerEvaluation;

struct TrainingJob {
  Schedule schedule;
  StoppingRules stopping;
  const SampleFeed& training_data;
  const SampleFeed& evaluation_data;
  const StepPlanner& steps;
  Timetable timetable;
  int64_t vocabulary = 0;
  int64_t memory_bytes = 0;  ///< For the reports.
  RunSaver& saver;
  const AnswerEvaluation* answers = nullptr;  ///< Optional.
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
