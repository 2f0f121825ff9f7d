#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

namespace burnish {

/// A thread that runs jobs in order. One that is stuck in a library can be left behind, so a job must own, or share,
/// whatever it uses.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Returns the job's number, counting from 1. Once a job has thrown, the others are skipped, unless they `must_run`.
  int64_t add(std::function<void()> job, bool must_run = false);

  /// Whether that job and those before it are over within the time.
  bool wait(int64_t job, std::chrono::milliseconds time) const;

  /// Throws what the first job that failed threw, if any.
  void check() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace burnish
