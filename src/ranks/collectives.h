// What a transport between devices provides. MPI's is the module lib/libburnish_mpi.so. NCCL's and RCCL's are part of
// the module of their GPU, and load the vendor's library when they are asked for.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <thread>

namespace burnish {

class Backend;

/// A stretch of device memory that belongs to one rank. Every rank lists the same sizes and owners, in one order.
struct Piece {
  void* data = nullptr;
  int64_t bytes = 0;
  int owner = 0;
  void* home = nullptr;  ///< On the owner, where `reduce` writes and what `broadcast` sends, if that is not `data`.

  void* at_home() const { return home != nullptr ? home : data; }
};

/// One thread makes all calls but `mark`, and each returns when its work is done.
class Collectives {
 public:
  Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  /// "NCCL 2.27.5".
  virtual std::string name() const = 0;

  /// On rank 0: what every rank must give to `connect`.
  virtual std::string make_id() { return {}; }
  /// A wait calls `check` now and then, which ends it by throwing.
  virtual void connect(int rank, int size, const std::string& id, std::function<void()> check) = 0;

  /// For the thread that runs the back end. Collectives that follow a call of the result also follow all the work that
  /// is on the device's queue now.
  virtual std::function<void()> mark() {
    return [] {};
  }

  /// Adds up fp32 values, in an order that is the same in every run.
  virtual void reduce(std::span<const Piece> pieces) = 0;
  virtual void broadcast(std::span<const Piece> pieces) = 0;
  /// In host memory, of which each byte is zero on all ranks but one. Afterwards all ranks have all of it.
  virtual void merge(std::span<std::byte> bytes) = 0;

  /// What it has taken of the device's memory.
  virtual int64_t device_bytes() const { return 0; }

  /// The last call is one of these two. Only `close` needs the other ranks.
  virtual void close() = 0;
  virtual void abandon() {}
};

/// Waits eagerly at first, and then without keeping a core busy.
template <typename IsDone>
void poll_until(IsDone is_done, const std::function<void()>& check) {
  constexpr int64_t kEagerTries = 200;
  for (int64_t tries = 0; !is_done(); ++tries) {
    if (tries < kEagerTries) {
      std::this_thread::yield();
    } else {
      check();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

/// `backend` is the device's own, without a wrapper. The caller owns the result. It throws an Error with a remedy.
using CreateCollectives = Collectives*(Backend& backend);
inline constexpr const char* kCreateCollectivesSymbol = "burnish_create_collectives";

/// A GPU's module also has this. It returns the number of usable devices, and makes this thread's next back end use
/// device `index`, modulo that number. If there is none, it throws an Error with a remedy.
using ChooseDevice = int(int index);
inline constexpr const char* kChooseDeviceSymbol = "burnish_choose_device";

}  // namespace burnish

extern "C" __attribute__((visibility("default"))) burnish::CreateCollectives burnish_create_collectives;
extern "C" __attribute__((visibility("default"))) burnish::ChooseDevice burnish_choose_device;
