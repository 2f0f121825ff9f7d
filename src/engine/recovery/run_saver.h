#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "engine/recovery/checkpoint.h"
#include "engine/recovery/optimizer_file.h"
#include "engine/recovery/output_folder.h"
#include "engine/recovery/trained_weights.h"
#include "engine/training_log.h"
#include "text/tokenizer_files.h"

namespace burnish {

/// A file of the run before, such as its chat template, must not pass for one of the result in `files`. Nor may another
/// trainer's weights shadow a whole model.
void drop_earlier_result(FileSet& files, const std::filesystem::path& folder, bool is_whole_model);

/// Writes a run's checkpoints and its final result, and reads a checkpoint back into its trainer. All ranks make
/// the same calls, but only the first writes.
class RunSaver {
 public:
  struct Run {
    const RunConfig& config;
    const TrainedWeights& weights;
    const std::vector<TokenizerFile>& tokenizer_files;
    const RunRecord& record;
    Trainer& trainer;
    TrainingLog& log;
  };

  RunSaver(const Run& run, OutputFolder& output, Observer& observer)
      : run_(run), output_(output), observer_(observer) {}

  /// Puts the checkpoint's weights and optimizer state on the device.
  void restore(const Checkpoint& checkpoint, const TrainedWeights::Loader& load_weights);

  void save_checkpoint();

  /// For a run that stops here. If this step's checkpoint could not be saved, the error says where it is instead.
  void secure_checkpoint();

  /// The last that was saved or restored, if any.
  const std::filesystem::path& last_checkpoint() const { return last_checkpoint_; }

  /// Replaces the first rank's weights with those of the best evaluation.
  void load_best();

  /// The result is durable when this returns. If it cannot be saved in `folder`, the error says where it is instead.
  void save_result(const std::filesystem::path& folder);

 private:
  /// Runs `save` on the first rank. The others wait until it is over, and hand over their state if it asks.
  void lead(const std::function<void()>& save);
  /// The same for the run's last save. Once that is durable, losing a rank is only a notice.
  void lead_last(const std::function<void()>& save);
  void write_checkpoint();
  void write_result(const std::filesystem::path& folder);
  OptimizerState optimizer_state() const;
  void add_files(FileSet& files, bool is_checkpoint);
  [[noreturn]] void save_elsewhere(const std::string& problem, bool is_checkpoint);
  bool is_whole_and_ours(const std::filesystem::path& folder) const;

  Run run_;
  OutputFolder& output_;
  Observer& observer_;
  std::filesystem::path resumed_;
  Json resumed_run_;  ///< Another device or release may have described the same run differently.
  std::filesystem::path last_checkpoint_;
  int64_t last_step_ = 0;  ///< Of that checkpoint.
};

}  // namespace burnish
