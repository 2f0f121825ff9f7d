#pragma once

#include <memory>
#include <string>

#include "burnish/commands.h"
#include "results/prompting/prompting.h"
#include "run/checkpoint.h"
#include "session/run_model.h"
#include "session/run_ranks.h"

namespace burnish {

/// Lends a run a model that is open already, and uses it during and after the run.
class ModelLender {
 public:
  struct Loan {
    RunModel& model;
    /// Of its weights, if they are no longer those of its files: an adapter's hash, or a whole model's fingerprint.
    std::string fingerprint{};
    std::filesystem::path saved_in{};  ///< Where a run has saved those weights, if one has.
    int64_t context = 0;               ///< The tokens that the lender would like to generate with between two steps.
  };

  virtual ~ModelLender() = default;

  /// If the model is on the run's device already, the plan that put it there. Otherwise null.
  virtual const SessionPlan* loaded_plan() const = 0;
  /// If not, a run that has finished or diverged in its folder ends so again before it opens a session.
  virtual bool repeats_ended_runs() const { return true; }
  /// `resumed` is null for a new run.
  virtual Loan lend(const Checkpoint* resumed) = 0;
  virtual std::shared_ptr<Session> open_session(const SessionPlan& plan) = 0;
  /// The session holds the weights with which the next step begins.
  virtual void on_loaded(std::shared_ptr<Session> session, const Prompting& prompting, const RunRecord& record) = 0;
  /// The session holds the run's last weights, which are good whether or not they can be saved.
  virtual void on_trained() = 0;
  virtual void on_saved(const std::filesystem::path& folder, Ranks& ranks) = 0;
};

/// A whole run of training, from its checks to its result. Without a lender, it opens the model of its config.
TrainResult train_with(RunRanks& processes, ModelLender* lender = nullptr);

}  // namespace burnish
