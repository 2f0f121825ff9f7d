#pragma once

#include <cstdint>
#include <filesystem>

#include "platform/file_system.h"

namespace burnish {

/// Which checkpoints a run keeps.
struct KeptCheckpoints {
  int64_t limit = 0;        ///< 0 for all.
  int64_t spare_bytes = 0;  ///< Those that only the clock asked for are not kept in the last of the disk's room.
  int64_t earlier_end = 0;  ///< The step from which the run was extended. Its checkpoint is the way back.
};

/// Removes the surplus before checkpoint-`step`: first those that only the clock asked for, and oldest first. It spares
/// those of `best_step` and `earlier_end`, another trainer's, and one to which a file has been added.
void prune_checkpoints(const std::filesystem::path& folder, const KeptCheckpoints& kept, int64_t step,
                       int64_t best_step, FileSystem& files);

}  // namespace burnish
