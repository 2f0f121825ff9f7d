#include "execute/patch_reader.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "nn/tower/patches.h"

namespace burnish {
namespace {

/// So far ahead do the threads work. An image of 896 x 896 takes 5 MB.
constexpr int64_t kAheadBytes = int64_t{256} << 20;
constexpr int64_t kAheadImages = 256;
constexpr unsigned kMostDecodingThreads = 8;

}  // namespace

void PatchReader::expect(std::span<const SourcedImage> images) {
  const std::scoped_lock lock(mutex_);
  std::map<ImageKey, std::shared_ptr<Job>> begun;
  for (std::shared_ptr<Job>& job : std::exchange(jobs_, {})) {
    if (job->is_claimed) begun.emplace(job->image.placed.key, job);
  }
  std::set<ImageKey> listed;
  for (const SourcedImage& image : images) {
    if (!listed.insert(image.placed.key).second) continue;
    const auto found = begun.find(image.placed.key);
    jobs_.push_back(found != begun.end() ? found->second : std::make_shared<Job>(image));
  }
  const size_t threads = std::clamp(std::thread::hardware_concurrency() / 2, 1U, kMostDecodingThreads);
  while (workers_.size() < std::min(threads, jobs_.size()))
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  changed_.notify_all();
}

PatchReader::Patches PatchReader::take(const SourcedImage& image) {
  std::shared_ptr<Job> job;
  {
    const std::scoped_lock lock(mutex_);
    const auto near = jobs_.begin() + std::min(kAheadImages, std::ssize(jobs_));
    const auto found =
        std::find_if(jobs_.begin(), near, [&](const auto& one) { return one->image.placed.key == image.placed.key; });
    if (found != near) {
      job = *found;
      jobs_.erase(found);
    }
  }
  changed_.notify_all();
  Job own(image);
  return finish(job ? *job : own);
}

PatchReader::Patches PatchReader::finish(Job& job) const {
  const std::scoped_lock lock(job.making);
  const auto& [placed, source] = job.image;
  if (!job.patches) {
    job.patches =
        std::make_shared<std::vector<std::byte>>(cut_into_patches(spec_, placed.grid, source->pixels(placed), dtype_));
  }
  return job.patches;
}

std::shared_ptr<PatchReader::Job> PatchReader::next_job() const {
  int64_t bytes = 0;
  for (int64_t i = 0; i < std::min(kAheadImages, std::ssize(jobs_)) && bytes < kAheadBytes; ++i) {
    if (!jobs_[i]->is_claimed) return jobs_[i];
    bytes += jobs_[i]->image.placed.grid.tokens() * spec_.per_token() * spec_.values() * size_of(dtype_);
  }
  return nullptr;
}

void PatchReader::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return next_job() != nullptr; }) && !stop.stop_requested()) {
    const std::shared_ptr<Job> job = next_job();
    job->is_claimed = true;
    lock.unlock();
    try {
      finish(*job);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever takes it tries again, and hears why.
    }
    lock.lock();
  }
}

}  // namespace burnish
