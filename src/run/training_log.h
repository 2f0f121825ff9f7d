#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "burnish/observer.h"
#include "config/timetable.h"
#include "io/json_field.h"

namespace burnish {

/// Where a run stands. With the adapter and the optimizer's state, it is all that the next step depends on.
struct Progress {
  struct Total {
    double sum = 0;
    int64_t count = 0;
  };

  int64_t step = 0;
  int64_t tokens = 0;
  int64_t updates = 0;                  ///< Steps that were not skipped.
  std::optional<double> first_loss;     ///< Of the first update, and so of the model that the run started from.
  std::optional<double> least_entropy;  ///< Of a policy, in any step so far.
  double loss_sum = 0;
  int64_t unlogged_updates = 0;
  double unlogged_loss_sum = 0;
  std::map<std::string, Total> unlogged_metrics;  ///< A step of KTO may lack some.
  int64_t skipped_in_a_row = 0;
  int64_t high_losses = 0;      ///< Log entries in a row above the watchdog's threshold.
  int64_t evaluated_step = -1;  ///< A run that is asked to stop leaves the step's evaluation to its successor.
  int64_t best_step = 0;        ///< 0 unless the run keeps its best checkpoint and has one.
  double best_loss = 0;         ///< Or the value of `metric_for_best_model`.
  int64_t evaluations_since_best = 0;
  Json::Array history;  ///< `log_history`.
};

/// These leave out the history, which is in trainer_state.json.
Json progress_to_json(const Progress& progress);
Progress read_progress(const JsonField& field);

/// What goes into trainer_state.json. It holds no times, so that equal runs write equal files.
class TrainingLog {
 public:
  TrainingLog(const Timetable& timetable, int64_t steps_per_epoch, int64_t micro_batch_size, Progress start = {})
      : timetable_(timetable),
        steps_per_epoch_(steps_per_epoch),
        micro_batch_size_(micro_batch_size),
        progress_(std::move(start)) {}

  struct Update {
    int64_t tokens = 0;
    double loss = 0;
    double gradient_norm = 0;
    double learning_rate = 0;
    std::vector<Metric> metrics{};
  };

  /// These are about the step that `progress()` names. An update adds an entry if one is due, with the mean loss since
  /// the last. The report lacks speed and memory.
  StepReport add_update(const Update& update);
  void add_evaluation(const Evaluation& evaluation);

  Progress& progress() { return progress_; }

  /// The file in the form that transformers reads. A run that has ended gets a closing entry.
  std::string trainer_state(bool has_ended);

 private:
  double epoch() const { return static_cast<double>(progress_.step) / static_cast<double>(steps_per_epoch_); }

  Timetable timetable_;
  int64_t steps_per_epoch_;
  int64_t micro_batch_size_;
  Progress progress_;
  std::string written_history_;  ///< Each checkpoint holds the whole log, but an entry is formatted only once.
  size_t written_entries_ = 0;
};

}  // namespace burnish
