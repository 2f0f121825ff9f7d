#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "config/timetable.h"
#include "run/run_saver.h"
#include "run/step_source.h"
#include "run/training_log.h"
#include "train/schedule.h"
#include "train/trainer.h"

namespace burnish {

/// When a run ends before its last step, and which weights it ends with.
struct StoppingRules {
  std::optional<double> watchdog_threshold;
  bool watches_loss = true;  ///< If not, the loss says nothing about the run's health.
  int64_t watchdog_patience = 0;
  std::string watchdog_place;
  int64_t early_stopping_patience = 0;
  bool tracks_best = false;
  bool ends_with_best = false;
  std::string best_metric;  ///< As in SavingConfig.
};

StoppingRules stopping_rules_of(const RunConfig& config);

class AnswerEvaluation;

struct TrainingJob {
  Schedule schedule;
  StoppingRules stopping;
  StepSource& source;
  Timetable timetable;
  int64_t vocabulary = 0;
  int64_t memory_bytes = 0;  ///< For the reports.
  RunSaver& saver;
  const AnswerEvaluation* answers = nullptr;  ///< Optional.
  Request request = Request::None;            ///< One that came before the loop.
};

struct TrainingOutcome {
  /// After a function of the user's has failed, the last step has a checkpoint.
  enum class Ending : uint8_t { Finished, Interrupted, Failed, FunctionFailed };

  Ending ending = Ending::Finished;
  std::string reason;  ///< Why it failed.
};

/// Runs every step, evaluation and save from where `log` stands. A step that is not finite is skipped. The run
/// fails if a few in a row are, if the last one is, or if its loss diverges.
TrainingOutcome run_training(Trainer& trainer, const TrainingJob& job, TrainingLog& log, Observer& observer);

}  // namespace burnish
