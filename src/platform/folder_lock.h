#pragma once

#include <filesystem>
#include <memory>

#include "core/notify.h"

namespace burnish {

class Descriptor;

/// The sole right to write a folder. The kernel holds it on the file `.lock`, so it ends with its process, however that
/// ends.
class FolderLock {
 public:
  /// Makes the folder if need be. Throws an InputError if that fails or another process has the lock.
  FolderLock(std::filesystem::path folder, const Notify& notify);
  /// Removes the lock's file, and the folder too if it was made for this and is empty.
  ~FolderLock();

  /// False once the folder has been moved or removed: its path is then open to other processes.
  bool is_held() const;

 private:
  std::filesystem::path folder_;
  bool made_folder_;
  std::unique_ptr<Descriptor> file_;
};

}  // namespace burnish
