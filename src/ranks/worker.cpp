#include "ranks/worker.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

namespace burnish {

struct Worker::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::pair<std::function<void()>, bool>> jobs;
  int64_t added = 0;
  int64_t done = 0;
  bool stops = false;
  std::exception_ptr error;

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return stops || !jobs.empty(); });
      if (stops) return;
      auto [job, must_run] = std::move(jobs.front());
      jobs.pop_front();
      std::exception_ptr thrown;
      const bool runs = must_run || !error;
      lock.unlock();
      try {
        if (runs) job();
      } catch (...) {
        thrown = std::current_exception();
      }
      job = nullptr;
      lock.lock();
      if (!error) error = thrown;
      ++done;
      changed.notify_all();
    }
  }
};

Worker::Worker() : state_(std::make_shared<State>()), thread_([state = state_] { state->run(); }) {}

Worker::~Worker() {
  std::unique_lock lock(state_->mutex);
  state_->stops = true;
  state_->changed.notify_all();
  const bool is_idle = state_->done == state_->added;
  lock.unlock();
  is_idle ? thread_.join() : thread_.detach();
}

int64_t Worker::add(std::function<void()> job, bool must_run) {
  const std::scoped_lock lock(state_->mutex);
  state_->jobs.emplace_back(std::move(job), must_run);
  state_->changed.notify_all();
  return ++state_->added;
}

bool Worker::wait(int64_t job, std::chrono::milliseconds time) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock, time, [&] { return state_->done >= job; });
}

void Worker::check() const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->error) std::rethrow_exception(state_->error);
}

}  // namespace burnish
