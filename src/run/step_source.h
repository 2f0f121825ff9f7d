#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "burnish/observer.h"
#include "config/timetable.h"
#include "platform/saving.h"
#include "session/session.h"

namespace burnish {

/// Where a run's steps come from, and with them its objective: a data set, or the model's own rollouts. On several
/// ranks, all make the same calls.
class StepSource {
 public:
  struct Step {
    StepResult result;
    int64_t tokens = 0;
    RowOrigin first_row;
  };

  virtual ~StepSource() = default;

  /// Of the samples that the data holds, for needs_of_training.
  virtual int64_t longest_sample() const = 0;
  virtual void complete_needs(const Compute& compute, Needs& needs) = 0;
  virtual DataExtent extent(double epochs) const = 0;
  /// Adds what else makes two runs the same to RunRecord::run.
  virtual void add_identity(Json& /*run*/) {}

  /// Once the model is loaded, and before a checkpoint replaces its weights. If it `keeps_reference`, those weights are
  /// the reference model, and otherwise the model with its adapters off is.
  virtual void start(Trainer& trainer, const Plan& plan, const Timetable& timetable, bool keeps_reference) = 0;

  /// `number` counts from 1. These two may throw a FunctionError, and have then changed nothing.
  virtual Step take(Trainer& trainer, int64_t number, double learning_rate) = 0;
  virtual Evaluation evaluate(Trainer& trainer, int64_t step) = 0;
  /// They then ask this while they wait long for a function, and throw if it says so.
  virtual void give_up_when(const std::function<bool()>& /*gives_up*/) {}

  /// The loss that the weights, as they are now, have on the samples of a step. Nothing if no such samples last.
  virtual std::optional<double> loss_on(Trainer& /*trainer*/, int64_t /*number*/) { return std::nullopt; }

  /// What the steps after this one need of those before, for a checkpoint and from one.
  virtual void add_state(FileSet& /*files*/, int64_t /*step*/) const {}
  virtual void restore(const std::filesystem::path& /*checkpoint*/, int64_t /*step*/) {}
};

}  // namespace burnish
