#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "core/notify.h"
#include "io/folder_lock.h"
#include "io/json.h"
#include "io/saving.h"

namespace burnish {

/// Adds a save's files, the manifest last.
using AddFiles = std::function<void(FileSet&)>;

/// Whether `folder` is a checkpoint that runs in `output_dir` move aside or prune.
bool output_folder_may_remove(const std::filesystem::path& output_dir, const std::filesystem::path& folder);

/// The checkpoints and the final files in `output_dir`.
class OutputFolder {
 public:
  /// `limit` is the number of checkpoints to keep, or 0 for all.
  OutputFolder(std::filesystem::path path, int64_t limit, Notify notify, FileSystem& files = real_file_system());

  /// Keeps other runs out from here on. Throws an InputError if one is writing the folder.
  void lock();

  bool is_locked() const { return lock_ && lock_->is_held(); }

  /// Before a save. If the folder was moved or removed, this locks its path again, and throws if that is another run's.
  void keep_lock();

  /// Before step 1: sees to it that the checkpoints here are all of `run`, and says what the run will replace. Those of
  /// a finished run are moved aside, and any others are refused. `resumed` is the run's checkpoint, if it has one.
  void claim(const Json& run, const std::filesystem::path& resumed);

  struct Demand {
    int64_t checkpoint_bytes = 0;
    int64_t final_bytes = 0;
    int64_t checkpoints = 0;  ///< Still to be written.
    bool keeps_best = false;
    bool starts_afresh = false;  ///< The checkpoints that are there are then moved aside, not pruned.
  };

  /// The most that the folder will grow by.
  int64_t bytes_needed(const Demand& demand) const;

  /// Writes checkpoint-`step`, and once that is durable removes older ones beyond the limit, but never that of
  /// `best_step`. A failure is only a notice: the run is healthy, and a later save may work.
  bool save_checkpoint(int64_t step, int64_t best_step, const AddFiles& add_files);

 private:
  void prune(int64_t step, int64_t best_step);

  std::filesystem::path path_;
  int64_t limit_;
  Notify notify_;
  FileSystem& files_;
  std::unique_ptr<FolderLock> lock_;
  Json run_;
  Json finished_run_;  ///< The one whose adapter was here at the start, if any.
};

}  // namespace burnish
