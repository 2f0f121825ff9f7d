#pragma once

#include <optional>

#include "session/run_model.h"

namespace burnish {

/// The model of `trl.teacher_model`. It lies on the student's device, is quantised as the student is, and only scores.
class Teacher {
 public:
  /// Refuses a model whose tokens are not the student's.
  Teacher(const RunConfig& config, RunModel& student, Observer& observer);

  /// Plans for the student's samples, and adds the memory that this takes to the student's needs.
  void plan_beside(const Compute& compute, Needs& student, const Notify& notify);

  const std::string& fingerprint() { return model_->source().fingerprint(); }

  /// The prepared model. Its weights are loaded by the first call.
  Executor& executor();

 private:
  std::optional<RunModel> model_;
  SessionPlan plan_;
  std::optional<Session> session_;
};

}  // namespace burnish
