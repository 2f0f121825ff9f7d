// Reading a mapped file past its end, after another program has cut it, raises SIGBUS.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace burnish {

/// From now on, such a fault in these bytes ends the process with status 2 and a message that names the file, unless
/// there is a CutFileGuard. Every save is atomic, so what is on the disk stays whole. Faults elsewhere go to the
/// handler that was there before.
void watch_mapping(std::span<const std::byte> bytes, const std::filesystem::path& path);

void forget_mapping(std::span<const std::byte> bytes);

/// For a process that must outlive one of our calls, as Python does. No exception can leave a signal handler, so while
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
