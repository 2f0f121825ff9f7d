#include "emulator/fibres.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <boost/context/fiber.hpp>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/random.h"

namespace burnish::emulator {
namespace {

constexpr int kLanes = 32;
constexpr int kMostCopyBytes = 16;
constexpr size_t kStackBytes = size_t{128} << 10;

enum class Waiting : uint8_t { Nothing, ForGroup, ForWave, ForBlock, Finished };

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  int bytes;
  size_t batch;
};

struct Thread {
  boost::context::fiber fibre;
  boost::context::fiber scheduler;
  Waiting waiting = Waiting::Finished;
  std::array<size_t, 2> exchanges{};  ///< With its group, and with a wave of two groups.
  size_t batches = 0;
  std::vector<Copy> copies;
};

class Grid {
 public:
  Grid(const Machine& machine, const gpu::LaunchShape& shape, const std::function<void()>& kernel)
      : shared_(shape.shared_bytes), threads_(shape.threads), offers_(4 * threads_.size()) {
    place = {.shape = shape, .machine = machine, .shared = shared_.data()};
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
  const Offer* exchange(const Offer& offer, int lanes) {
    const size_t is_wide = lanes > kLanes ? 1 : 0;
    Offer* offers = &offers_[(2 * is_wide + current().exchanges[is_wide]++ % 2) * threads_.size()];
    offers[place.thread] = offer;
    wait(is_wide != 0 ? Waiting::ForWave : Waiting::ForGroup);
    return offers + (place.thread - place.thread % lanes);
  }

  ThreadPlace place;
  const char* fault = nullptr;

 private:
  void resume() { current().fibre = std::move(current().fibre).resume(); }

  /// Runs a group until it waits for others than its own lanes, or ends, and says which.
  Waiting run_group(int group, std::span<const int64_t> lane_order) {
    while (true) {
      for (const int64_t lane : lane_order) {
        place.thread = group * kLanes + static_cast<int>(lane);
        resume();
      }
      if (fault != nullptr) fail("block {}: {}", place.block, fault);
      const auto lanes = std::span(threads_).subspan(static_cast<size_t>(group) * kLanes, kLanes);
      const Waiting reason = lanes.front().waiting;
      if (std::ranges::count(lanes, reason, &Thread::waiting) != kLanes) {
        fail("block {}: the lanes of group {} wait for different things", place.block, group);
      }
      if (reason != Waiting::ForGroup) return reason;
    }
  }

  /// Runs a wave until it reaches a block barrier or its end. Returns the number of its groups that have ended.
  int run_wave(int wave, uint64_t key) {
    const std::vector<int64_t> lane_order = random_permutation(key, kLanes);
    const int wave_groups = place.machine.wave_lanes / kLanes;
    const int groups = std::min(wave_groups, place.shape.threads / kLanes - wave * wave_groups);
    while (true) {
      int finished = 0;
      int exchanging = 0;
      for (int i = 0; i < groups; ++i) {
        const Waiting reason = run_group(wave * wave_groups + static_cast<int>((i + key) % groups), lane_order);
        finished += reason == Waiting::Finished ? 1 : 0;
        exchanging += reason == Waiting::ForWave ? 1 : 0;
      }
      if (exchanging == 0) return finished;
      if (exchanging < wave_groups)
        fail("block {}: only half of wave {} reached what all of it must", place.block, wave);
    }
  }

  void run_block() {
    std::ranges::fill(shared_, std::byte{0xff});
    for (Thread& thread : threads_) {
      thread.copies.clear();
      thread.exchanges = {};
    }
    const int groups = place.shape.threads / kLanes;
    for (uint64_t phase = 0;; ++phase) {
      const uint64_t key = random_bits(place.block, phase);
      int finished = 0;
      for (const int64_t wave : random_permutation(key, ceil_div(place.shape.threads, place.machine.wave_lanes)))
        finished += run_wave(static_cast<int>(wave), random_bits(key, wave));
      if (finished == groups) return;
      if (finished > 0) fail("block {}: some groups ended while others wait at a barrier", place.block);
    }
  }

  bool done_ = false;
  std::vector<std::byte> shared_;
  std::vector<Thread> threads_;
  std::vector<Offer> offers_;
};

thread_local Grid* running = nullptr;

}  // namespace

void run_grid(const Machine& machine, const gpu::LaunchShape& shape, const std::function<void()>& kernel) {
  if (shape.threads <= 0 || shape.threads > 1024 || shape.threads % kLanes != 0 ||
      shape.shared_bytes > machine.shared_bytes) {
    fail("no GPU is sure to run {} threads with {} bytes of shared memory", shape.threads, shape.shared_bytes);
  }
  Grid grid(machine, shape, kernel);
  running = &grid;
  grid.run();
  running = nullptr;
}

const ThreadPlace& place() { return running->place; }
void block_barrier() { running->wait(Waiting::ForBlock); }
void report(const char* fault) { running->fault = fault; }
const Offer* exchange(const Offer& offer, int lanes) { return running->exchange(offer, lanes); }

void start_copy(void* to, const void* from, bool valid, int bytes) {
  Thread& thread = running->current();
  std::memset(to, 0xff, bytes);
  thread.copies.push_back({to, valid ? from : nullptr, bytes, thread.batches});
}

void commit_copies() { ++running->current().batches; }

void finish_copies(size_t unfinished_batches) {
  Thread& thread = running->current();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.batch + unfinished_batches >= thread.batches) return false;
    constexpr std::array<std::byte, kMostCopyBytes> kZeros{};
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : kZeros.data(), copy.bytes);
    return true;
  });
}

}  // namespace burnish::emulator
