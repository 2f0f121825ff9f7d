#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "core/notify.h"
#include "io/json.h"
#include "io/saving.h"

namespace burnish {

/// Adds a save's files, the manifest last.
using AddFiles = std::function<void(FileSet&)>;

/// The checkpoints and the final files in `output_dir`. The caller holds the folder's lock.
class OutputFolder {
 public:
  /// `limit` is the number of checkpoints to keep, or 0 for all.
  OutputFolder(std::filesystem::path path, int64_t limit, Notify notify, FileSystem& files = real_file_system());

  /// Before step 1: sees to it that the checkpoints here are all of `run`, and says what the run will replace. Those of
  /// a finished run are moved aside, and any others are refused. `resumed` is the run's checkpoint, if it has one.
  void claim(const Json& run, const std::filesystem::path& resumed);

  struct Demand {
    int64_t checkpoint_bytes = 0;
    int64_t final_bytes = 0;
    int64_t checkpoints = 0;  ///< Still to be written.
    bool keeps_best = false;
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
};

}  // namespace burnish
