// Burnish maps large files. If another program cuts one short meanwhile, the process ends with status 2, unless there
// is a guard.
#pragma once

namespace burnish {

/// For a process that must outlive a call to Burnish, as Python does. No exception can leave a signal handler, so while
/// any guard lives, a cut file reads as zeros, and refuse_cut_files throws. Call that before a result is used.
class CutFileGuard {
 public:
  CutFileGuard();
  CutFileGuard(const CutFileGuard&) = delete;
  CutFileGuard& operator=(const CutFileGuard&) = delete;
  /// Once the last guard has gone, reading such a file is a fault again.
  ~CutFileGuard();
};

/// Throws an InputError if zeros have stood in for a file. Every save calls it before it commits.
void refuse_cut_files();

}  // namespace burnish
