#pragma once

#include <cstdint>
#include <string>

#include "burnish/observer.h"
#include "engine/timetable.h"
#include "io/json.h"

namespace burnish {

/// What goes into trainer_state.json. It holds no times, so that equal runs write equal files.
class TrainingLog {
 public:
  TrainingLog(const Timetable& timetable, int64_t steps_per_epoch, int64_t micro_batch_size)
      : timetable_(timetable), steps_per_epoch_(steps_per_epoch), micro_batch_size_(micro_batch_size) {}

  struct Update {
    int64_t step = 0;
    int64_t tokens = 0;
    double loss = 0;
    double gradient_norm = 0;
    double learning_rate = 0;
  };

  /// Adds an entry if one is due, with the mean loss since the last. The report lacks speed and memory.
  StepReport add_update(const Update& update);
  void add_evaluation(int64_t step, double loss);

  int64_t updates() const { return updates_; }

  /// The file after `step`, in the form that transformers reads.
  std::string trainer_state(int64_t step) const;

 private:
  double epoch_after(int64_t step) const { return static_cast<double>(step) / static_cast<double>(steps_per_epoch_); }

  Timetable timetable_;
  int64_t steps_per_epoch_;
  int64_t micro_batch_size_;
  Json::Array history_;
  int64_t tokens_ = 0;
  int64_t updates_ = 0;
  double loss_sum_ = 0;
  int64_t unlogged_updates_ = 0;
  double unlogged_loss_sum_ = 0;
};

}  // namespace burnish
