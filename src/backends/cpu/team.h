#pragma once

#include <cstdint>
#include <functional>

#include "core/tensor.h"

namespace burnish::cpu {

/// The threads of the back end, which are OpenMP's. Work is cut into tasks by its shape and the team's size alone, and
/// no task's result depends on the thread that takes it.
class Team {
 public:
  explicit Team(int size) : size_(size) {}

  int size() const { return size_; }

  /// Calls `task` for each index below `count`, with the number of the thread that runs it. Within a task, oneDNN uses
  /// no other threads.
  void for_each(int64_t count, const std::function<void(int64_t index, int thread)>& task) const;

  /// Calls `visit` for runs of up to `length` that together cover the indices below `count`.
  void for_runs(int64_t count, int64_t length, const std::function<void(int64_t first, int64_t end)>& visit) const;

  /// Calls `visit` for each row, in runs that are long enough to be worth waking a thread for.
  void for_rows(const Tensor& matrix, const std::function<void(int64_t row)>& visit) const;

  /// Lets oneDNN use all the threads in the calls that follow, outside any task.
  void lend() const;

 private:
  int size_;
};

}  // namespace burnish::cpu
