#pragma once

#include <memory>
#include <optional>

#include "run/training_run.h"
#include "session/fresh_start.h"

namespace burnish {

/// The keys that describe a config's model. Only runs that agree in them can share a loaded base.
std::string model_signature(const RunConfig& config);

/// Trains one run after another, each from its own start, on one rank. The weights stay on the device while the runs
/// have the same model. A run that has ended in its folder is not trained again.
class KeptBase final : private ModelLender {
 public:
  TrainResult train(RunRanks& processes);

 private:
  const SessionPlan* loaded_plan() const override { return session_ ? &session_->plan() : nullptr; }
  bool repeats_ended_runs() const override { return false; }
  Loan lend(const Checkpoint* resumed) override;
  std::shared_ptr<Session> open_session(const SessionPlan& plan) override;
  void on_loaded(std::shared_ptr<Session> /*session*/, const Prompting& /*prompting*/,
                 const RunRecord& /*record*/) override {}
  void on_trained() override {}
  void on_saved(const std::filesystem::path& /*folder*/, Ranks& /*ranks*/) override {}

  RunRanks* processes_ = nullptr;  ///< These two are of the run that is under way.
  std::unique_ptr<RunModel> model_;

  std::shared_ptr<Session> session_;
  std::optional<FreshStart> start_;  ///< These describe what the session has loaded.
  std::string signature_;
  DeviceConfig device_;
  std::string fingerprint_;
};

}  // namespace burnish
