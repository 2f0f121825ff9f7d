#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "run/loop_state.h"
#include "run/training_run.h"

namespace burnish {

/// A model whose weights last from one use to the next. It is in one session at a time: its own, which is planned from
/// its config, or that of its last run. From one to the next the weights stay on the device. If the next needs them
/// elsewhere or in another form, the base is loaded again, and what was trained comes from a copy in the host's memory.
class HeldModel final : private ModelLender {
 public:
  /// The observer must outlive this.
  HeldModel(const RunConfig& config, Purpose purpose, Observer& observer);

  RunModel& model() { return model_; }
  const RunConfig& config() const { return model_.run_config(); }
  bool trains() const { return trains_; }
  bool is_fitting() const { return is_fitting_; }
  /// Whether a run that is under way writes this folder.
  bool is_writing(const std::filesystem::path& folder) const;

  const std::shared_ptr<const Prompting>& prompting();
  void set_prompting(std::shared_ptr<const Prompting> prompting) { prompting_ = std::move(prompting); }

  /// The one with the config's own optimizer, for a loop of the caller's.
  Session& own_session();
  /// The caller has updated the weights there.
  void note_update();
  /// Whether gradients of that loop wait for a step.
  bool has_gradients() const { return has_gradients_; }
  void note_gradients(bool are_there) { has_gradients_ = are_there; }

  /// From now on, sessions take an image of so many tokens. It may end the present one, but loses nothing. During a
  /// run, it refuses an image that is larger than the run's.
  void make_room_for_image(int64_t tokens);

  /// Any that can score a text of so many tokens, and generate up to `context`. During a run, it is the run's.
  Session& session_for(int64_t text, int64_t context = 0);

  /// The one that `session_for` gave last. If the model is not trained, it first takes more memory for a larger demand.
  /// If it is, generation has the room of its activations.
  Session& session_with_room(const GenerationDemand& demand);

  /// Trains from the weights as they are. If training fails, they stay so, as do the gradients and the optimizer of the
  /// caller's own loop. If only saving fails, they are the trained ones. `templates` replace the model's.
  TrainResult fit(RunRanks& processes, const std::optional<ChatTemplates>& templates = {});

  /// Saving reads the base's small files again.
  void require_base_folder() const;

  /// Whether its last run saved the weights as they are now in this folder, and they are still whole.
  bool is_saved_in(const std::filesystem::path& folder) const;

 private:
  /// All that a run takes from the model.
  struct Start {
    std::shared_ptr<const TrainedValues> values;  ///< Null for those of the files.
    std::string fingerprint;
    std::filesystem::path saved_in;
    ChatTemplates templates;
  };
  struct Run {
    Start start;
    std::filesystem::path output_dir;
    Json identity;  ///< RunRecord::run.
    bool has_reference = false;
    bool has_trained = false;
    bool is_overtaken = false;  ///< The caller's own loop has changed the weights since.
  };

  /// What a run that trains nothing must leave as it was.
  struct Before {
    std::shared_ptr<const TrainedValues> values;
    ChatTemplates templates;
    std::shared_ptr<const Prompting> prompting;
  };

  void put_loop_aside();
  Before begin_run(RunRanks& processes, const std::optional<ChatTemplates>& templates);
  void end_run(const Before& before);

  // The run calls these, in this order.
  const SessionPlan* loaded_plan() const override { return suspended_ ? &suspended_->plan() : nullptr; }
  Loan lend(const Checkpoint* resumed) override;
  std::shared_ptr<Session> open_session(const SessionPlan& plan) override;
  void on_loaded(std::shared_ptr<Session> session, const Prompting& prompting, const RunRecord& record) override;
  void on_trained() override;
  void on_saved(const std::filesystem::path& folder, Ranks& ranks) override;

  Needs own_needs() const;
  /// Ends the session's work. Its weights stay on the device if they can serve the `next` one there.
  void suspend(const DeviceConfig* next);
  std::string fingerprint_of(const std::filesystem::path& folder) const;

  Observer& observer_;
  bool trains_;
  RunModel model_;
  std::shared_ptr<const Prompting> prompting_;

  // At most one of these two is there.
  std::shared_ptr<Session> session_;
  std::shared_ptr<Session> suspended_;  ///< It holds only the weights, for the next session.
  bool is_own_session_ = false;
  GenerationDemand own_demand_;
  int64_t largest_image_ = 0;  ///< In its own session.

  bool has_gradients_ = false;
  std::optional<LoopState> loop_state_;  ///< Put aside for a run that may yet fail.

  bool is_changed_ = false;  ///< The weights are no longer those of the files.
  std::string fingerprint_;  ///< Of the weights as they are now, if a run has saved them.
  std::filesystem::path saved_in_;

  bool is_fitting_ = false;
  Run run_;                      ///< The one that is under way.
  std::optional<Run> last_run_;  ///< To be resumed, it must have the same start again.
};

}  // namespace burnish
