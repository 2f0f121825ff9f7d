#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/notify.h"
#include "io/json.h"
#include "platform/folder_lock.h"
#include "platform/saving.h"
#include "results/pruning.h"

namespace burnish {

/// Adds a save's files, the manifest last.
using AddFiles = std::function<void(FileSet&)>;

inline constexpr std::string_view kFailedRunPrefix = "stopped-at-";

/// "stopped-at-20": the subfolder for what a failed run had learned.
std::string failed_run_name(int64_t step);

/// The subfolders in which failed runs have left their weights.
std::vector<std::string> failed_runs_in(const std::filesystem::path& folder);

/// The steps that a saved run had after each time that it was made longer. None if the folder has no sound manifest.
std::vector<int64_t> extensions_of(const std::filesystem::path& folder);

/// Whether `folder` is one that runs in `output_dir` move aside or prune.
bool output_folder_may_move(const std::filesystem::path& output_dir, const std::filesystem::path& folder);

/// The checkpoints and the final files in `output_dir`.
class OutputFolder {
 public:
  /// `limit` is the number of checkpoints to keep, or 0 for all.
  OutputFolder(std::filesystem::path path, int64_t limit, Notify notify, FileSystem& files = real_file_system());

  /// Keeps other runs out from here on. Throws an InputError if one is writing the folder.
  void lock();

  bool is_locked() const { return lock_ && lock_->is_held(); }

  /// Before step 1: marks the folder as that of an unfinished `run`, and sees to it that the checkpoints here are all
  /// its own. Those of a run that has ended move aside, and any others are refused. `resumed` is the run's checkpoint,
  /// if it has one. `extensions` are as in the manifest, and the checkpoints of others move aside.
  void claim(const Json& run, const std::filesystem::path& resumed, const std::vector<int64_t>& extensions = {});

  /// Before the first save, if more has been decided since the claim.
  void settle_run(const Json& run) { run_ = run; }

  struct Demand {
    int64_t checkpoint_bytes = 0;
    int64_t final_bytes = 0;
    int64_t checkpoints = 0;  ///< Still to be written, other than by the clock.
    bool keeps_best = false;
    bool starts_afresh = false;  ///< The checkpoints that are there are then moved aside, not pruned.
  };

  /// The most that the folder will grow by.
  int64_t bytes_needed(const Demand& demand) const;

  /// Checkpoints that only the clock asked for make way, so that this much of the disk stays free.
  void keep_room(int64_t bytes) { kept_.spare_bytes = bytes; }

  /// As in KeptCheckpoints.
  void keep_earlier_end(int64_t step) { kept_.earlier_end = step; }

  /// Writes the files of checkpoint-`step`. It then becomes durable, and the surplus is pruned but for `best_step`: on
  /// another thread if `in_background`, and otherwise in `finish_checkpoint`. The one before must be finished.
  void start_checkpoint(int64_t step, int64_t best_step, const AddFiles& add_files, bool in_background);

  /// The step of the checkpoint that was started, once it is durable. Unless it `waits`, it leaves one that is still on
  /// its way. A failure is only a notice: the run is healthy, and a later save may work.
  std::optional<int64_t> finish_checkpoint(bool waits = true);

  /// Saves the final files, moves the earlier result aside, and marks the run as finished, all in one step.
  void save_result(const AddFiles& add_files);

  /// Saves them in that subfolder instead. The run stays unfinished.
  void save_failed_run(int64_t step, const AddFiles& add_files);

 private:
  struct Outcome {
    std::optional<int64_t> saved_step;
    std::string notice;
  };

  /// Before a save. If the folder was moved or removed, this locks its path again, and throws if that is another run's.
  void keep_lock();
  bool owns_checkpoints(const Json& run) const;
  /// Moves what failed runs have left into a new subfolder, and returns its name. Empty if there was nothing.
  std::string set_aside(FileSet& files, const std::vector<std::string>& failed) const;
  void make_way_for_checkpoint(const std::filesystem::path& folder);
  Outcome not_saved(int64_t step, const std::exception& error) const;

  std::filesystem::path path_;
  KeptCheckpoints kept_;
  Notify notify_;
  FileSystem& files_;
  std::unique_ptr<FolderLock> lock_;
  Json run_;
  Json finished_run_;             ///< The one whose result was here at the start, if any.
  std::string aside_;             ///< The subfolder that has that run's checkpoints, and will get its result.
  std::future<Outcome> pending_;  ///< Last, since it waits for a thread that uses the others.
};

}  // namespace burnish
