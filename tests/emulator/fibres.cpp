#include "emulator/fibres.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <boost/context/fiber.hpp>

#include "core/error.h"
#include "core/random.h"

namespace burnish::emulator {
namespace {

constexpr int kLanes = 32;
constexpr int kCopyBytes = 16;
constexpr size_t kStackBytes = size_t{128} << 10;

enum class Waiting : uint8_t { Nothing, ForGroup, ForBlock, Finished };

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  size_t batch;
};

struct Thread {
  boost::context::fiber fibre;
  boost::context::fiber scheduler;
  Waiting waiting = Waiting::Finished;
  size_t exchanges = 0;
  size_t batches = 0;
  std::vector<Copy> copies;
};

class Grid {
 public:
  Grid(const gpu::LaunchShape& shape, const std::function<void()>& kernel)
      : shared_(shape.shared_bytes), threads_(shape.threads), offers_(shape.threads / kLanes) {
    place = {.shape = shape, .shared = shared_.data()};
    // A fibre serves the same thread of every block.
    for (Thread& thread : threads_) {
      thread.fibre = boost::context::fiber(std::allocator_arg, boost::context::fixedsize_stack(kStackBytes),
                                           [this, &thread, &kernel](boost::context::fiber&& scheduler) {
                                             thread.scheduler = std::move(scheduler);
                                             while (!done_) {
                                               kernel();
                                               wait(Waiting::Finished);
                                             }
                                             return std::move(thread.scheduler);
                                           });
    }
  }

  void run() {
    for (place.block = 0; place.block < place.shape.blocks; ++place.block) run_block();
    done_ = true;
    for (place.thread = 0; place.thread < place.shape.threads; ++place.thread) resume();
  }

  Thread& current() { return threads_[place.thread]; }

  void wait(Waiting reason) {
    Thread& thread = current();
    thread.waiting = reason;
    thread.scheduler = std::move(thread.scheduler).resume();
  }

  /// Two sets of offers take turns, since a lane may make its next before the others have read this one.
  const Offer* exchange(const Offer& offer) {
    auto& offers = offers_[place.thread / kLanes][current().exchanges++ % 2];
    offers[place.thread % kLanes] = offer;
    wait(Waiting::ForGroup);
    return offers.data();
  }

  ThreadPlace place;

 private:
  void resume() { current().fibre = std::move(current().fibre).resume(); }

  /// Runs a group until it reaches a block barrier or its end, and says which.
  Waiting run_group(int group, int lane_scramble) {
    while (true) {
      for (int lane = 0; lane < kLanes; ++lane) {
        place.thread = group * kLanes + (lane ^ lane_scramble);
        resume();
      }
      const auto lanes = std::span(threads_).subspan(static_cast<size_t>(group) * kLanes, kLanes);
      const Waiting reason = lanes.front().waiting;
      if (std::ranges::count(lanes, reason, &Thread::waiting) != kLanes) {
        fail("block {}: the lanes of group {} wait for different things", place.block, group);
      }
      if (reason != Waiting::ForGroup) return reason;
    }
  }

  void run_block() {
    std::ranges::fill(shared_, std::byte{0xff});
    for (Thread& thread : threads_) thread.copies.clear();
    const int groups = place.shape.threads / kLanes;
    for (uint64_t phase = 0;; ++phase) {
      const uint64_t key = random_bits(place.block, phase);
      int finished = 0;
      for (const int64_t group : random_permutation(key, groups)) {
        finished += run_group(static_cast<int>(group), static_cast<int>(key % kLanes)) == Waiting::Finished ? 1 : 0;
      }
      if (finished == groups) return;
      if (finished > 0) fail("block {}: some groups ended while others wait at a barrier", place.block);
    }
  }

  bool done_ = false;
  std::vector<std::byte> shared_;
  std::vector<Thread> threads_;
  std::vector<std::array<std::array<Offer, kLanes>, 2>> offers_;
};

thread_local Grid* running = nullptr;

}  // namespace

void run_grid(const gpu::LaunchShape& shape, const std::function<void()>& kernel) {
  if (shape.threads <= 0 || shape.threads % kLanes != 0 || shape.shared_bytes > gpu::kPortableSharedBytes) {
    fail("no GPU is sure to run {} threads with {} bytes of shared memory", shape.threads, shape.shared_bytes);
  }
  Grid grid(shape, kernel);
  running = &grid;
  grid.run();
  running = nullptr;
}

const ThreadPlace& place() { return running->place; }
void block_barrier() { running->wait(Waiting::ForBlock); }
const Offer* exchange(const Offer& offer) { return running->exchange(offer); }

void start_copy(void* to, const void* from, bool valid) {
  Thread& thread = running->current();
  std::memset(to, 0xff, kCopyBytes);
  thread.copies.push_back({to, valid ? from : nullptr, thread.batches});
}

void commit_copies() { ++running->current().batches; }

void finish_copies(size_t unfinished_batches) {
  Thread& thread = running->current();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.batch + unfinished_batches >= thread.batches) return false;
    constexpr std::array<std::byte, kCopyBytes> kZeros{};
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : kZeros.data(), kCopyBytes);
    return true;
  });
}

}  // namespace burnish::emulator
