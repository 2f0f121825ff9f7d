#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "results/optimizer_file.h"
#include "results/output_folder.h"
#include "results/result_files.h"
#include "run/checkpoint.h"
#include "run/step_source.h"
#include "run/training_log.h"
#include "session/trained_weights.h"

namespace burnish {

enum class SaveReason : uint8_t { Clock, Timetable, Request };

/// Writes a run's checkpoints and its final result, and reads a checkpoint back into its trainer. All ranks make
/// the same calls, but only the first writes.
class RunSaver {
 public:
  struct Run {
    std::filesystem::path output_dir;
    bool saves_only_model = false;
    const TrainedWeights& weights;
    const ResultFiles& result_files;
    const RunRecord& record;
    Trainer& trainer;
    TrainingLog& log;
    StepSource& source;
  };

  RunSaver(const Run& run, OutputFolder& output, Observer& observer)
      : run_(run), output_(output), observer_(observer) {}

  /// Puts the checkpoint's weights and optimizer state on the device.
  void restore(const Checkpoint& checkpoint, const TrainedWeights::Loader& load_weights);

  /// Only one that is asked for is sure to be on the disk when this returns.
  void save_checkpoint(SaveReason reason);

  /// Reports a checkpoint that has reached the disk since.
  void look_at_checkpoint() { finish_checkpoint(false); }

  /// For a run that stops here. If this step's checkpoint could not be saved, the error says where it is instead.
  void secure_checkpoint();

  /// The last that was saved or restored, if any.
  const std::filesystem::path& last_checkpoint() const { return last_checkpoint_; }

  /// Replaces the first rank's weights with those of the best evaluation, and returns the step that they are of.
  int64_t load_best();

  /// The files are durable when these return. If they cannot be saved in their place, the error says where they are.
  void save_result();
  void save_failed_run();

 private:
  /// Runs `save` on the first rank. The others wait until it is over, and hand over their state if it asks.
  void lead(const std::function<void()>& save);
  /// The same for the run's last save. Once that is durable, losing a rank is only a notice.
  void lead_last(const std::function<void()>& save);
  void finish_checkpoint(bool waits = true);
  int64_t find_and_load_best();
  void write_last(const std::function<void(const AddFiles&)>& save);
  OptimizerState optimizer_state() const;
  /// Those of a checkpoint if there is a `reason` for one, and otherwise the final ones.
  void add_files(FileSet& files, std::optional<SaveReason> reason);
  [[noreturn]] void save_elsewhere(const std::string& problem, bool is_checkpoint);
  bool is_whole_and_ours(const std::filesystem::path& folder) const;

  Run run_;
  OutputFolder& output_;
  Observer& observer_;
  std::filesystem::path resumed_;
  Json resumed_run_;  ///< Another device or release may have described the same run differently.
  std::filesystem::path last_checkpoint_;
  int64_t last_step_ = 0;    ///< Of that checkpoint.
  int64_t result_step_ = 0;  ///< Of the final weights, if they were chosen.
};

}  // namespace burnish
