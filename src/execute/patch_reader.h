#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "core/image.h"
#include "nn/tower_spec.h"

namespace burnish {

/// Decodes images and cuts them into patches, in threads of its own, before they are needed.
class PatchReader {
 public:
  using Patches = std::shared_ptr<const std::vector<std::byte>>;

  PatchReader(const PatchSpec& spec, DType dtype) : spec_(spec), dtype_(dtype) {}

  /// These will be taken, in this order. Work on any others is dropped.
  void expect(std::span<const SourcedImage> images);

  /// Waits for them, or makes them if nobody has begun. It throws what the image's source does.
  Patches take(const SourcedImage& image);

 private:
  struct Job {
    explicit Job(SourcedImage given) : image(std::move(given)) {}

    SourcedImage image;
    bool is_claimed = false;
    std::mutex making;
    Patches patches;
  };

  Patches finish(Job& job) const;
  std::shared_ptr<Job> next_job() const;
  void work(const std::stop_token& stop);

  PatchSpec spec_;
  DType dtype_;
  std::mutex mutex_;  ///< Guards the list of jobs, and their claims.
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Job>> jobs_;
  std::vector<std::jthread> workers_;  ///< Last, so that they end before the rest does.
};

}  // namespace burnish
