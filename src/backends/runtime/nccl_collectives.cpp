// Collectives between GPUs, on a stream of their own.
#include <algorithm>
#include <memory>
#include <utility>

#include "backends/runtime/nccl_library.h"
#include "backends/runtime/runtime_backend.h"
#include "core/error.h"
#include "ranks/collectives.h"

namespace burnish::runtime {
namespace {

/// Host memory is merged through this much of the device's.
constexpr size_t kStagingBytes = size_t{8} << 20;

int64_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(BURNISH_RUNTIME(MemGetInfo)(&free, &total), "read the GPU's free memory");
  return static_cast<int64_t>(free);
}

/// It never frees its buffers unless it is closed: that waits for the whole device, where a kernel may be stuck.
class NcclCollectives final : public Collectives {
 public:
  explicit NcclCollectives(RuntimeBackend& backend)
      : work_(static_cast<Queue::pointer>(backend.stream())),
        on_device_(backend.allocate(kStagingBytes)),
        on_host_(static_cast<std::byte*>(backend.allocate_pinned(kStagingBytes))) {}

  std::string name() const override { return nccl_.name; }

  std::string make_id() override {
    use_device();
    NcclLibrary::Id id{};
    nccl_.check(nccl_.get_unique_id(&id), "make an id");
    return {id.bytes.begin(), id.bytes.end()};
  }

  void connect(int rank, int size, const std::string& id, std::function<void()> check_ranks) override {
    use_device();
    check_ranks_ = std::move(check_ranks);
    NcclLibrary::Id unique{};
    id.copy(unique.bytes.data(), unique.bytes.size());
    NcclLibrary::Communicator made = nullptr;
    nccl_.check(nccl_.init_rank(&made, size, unique, rank), "connect the ranks");
    communicator_ = made;
  }

  std::function<void()> mark() override {
    const auto event = std::make_shared<Event>(make_event(BURNISH_RUNTIME(EventDisableTiming)));
    check(BURNISH_RUNTIME(EventRecord)(event->get(), work_), "record an event");
    return [this, event] { check(BURNISH_RUNTIME(StreamWaitEvent)(stream(), event->get(), 0), "order its streams"); };
  }

  void reduce(std::span<const Piece> pieces) override {
    run_together(pieces, "add up gradients", [this](const Piece& piece) {
      return nccl_.reduce(piece.data, piece.at_home(), piece.bytes / sizeof(float), NcclLibrary::kFloat32,
                          NcclLibrary::kSum, piece.owner, communicator_, stream());
    });
  }

  void broadcast(std::span<const Piece> pieces) override {
    run_together(pieces, "share weights", [this](const Piece& piece) {
      return nccl_.broadcast(piece.at_home(), piece.data, piece.bytes, NcclLibrary::kUint8, piece.owner, communicator_,
                             stream());
    });
  }

  void merge(std::span<std::byte> bytes) override {
    for (size_t first = 0; first < bytes.size(); first += kStagingBytes) {
      const size_t count = std::min(kStagingBytes, bytes.size() - first);
      std::copy_n(&bytes[first], count, on_host_);
      copy(on_host_, on_device_, count);
      nccl_.check(nccl_.all_reduce(on_device_, on_device_, count, NcclLibrary::kUint8, NcclLibrary::kSum, communicator_,
                                   stream()),
                  "merge values");
      copy(on_device_, on_host_, count);
      finish();
      std::copy_n(on_host_, count, &bytes[first]);
    }
  }

  int64_t device_bytes() const override { return std::max<int64_t>(0, free_at_start_ - free_bytes()); }

  void close() override {
    nccl_.check(nccl_.destroy(std::exchange(communicator_, nullptr)), "end");
    check(BURNISH_RUNTIME(Free)(on_device_), "free memory");
    check(unpin(on_host_), "free pinned memory");
  }

  void abandon() override {
    if (communicator_ != nullptr) nccl_.abort(std::exchange(communicator_, nullptr));
  }

 private:
  Queue::pointer stream() const { return stream_.get(); }
  void use_device() const { check(BURNISH_RUNTIME(SetDevice)(device_), "choose its device"); }

  void copy(const void* from, void* to, size_t bytes) const {
    check(BURNISH_RUNTIME(MemcpyAsync)(to, from, bytes, BURNISH_RUNTIME(MemcpyDefault), stream()), "copy values");
  }

  template <typename Start>
  void run_together(std::span<const Piece> pieces, std::string_view action, Start start) {
    nccl_.check(nccl_.group_start(), action);
    int result = 0;
    for (const Piece& piece : pieces) {
      if (result == 0) result = start(piece);
    }
    const int ended = nccl_.group_end();
    nccl_.check(result != 0 ? result : ended, action);
    finish();
  }

  /// A kernel that waits for a lost rank is ended here and now, since the run's own thread may be waiting for it.
  void finish() {
    const auto is_done = [this] {
      const auto state = BURNISH_RUNTIME(StreamQuery)(stream());
      if (state != BURNISH_RUNTIME(ErrorNotReady)) check(state, "finish a collective");
      int result = 0;
      nccl_.get_async_error(communicator_, &result);
      nccl_.check(result, "finish a collective");
      return state == BURNISH_RUNTIME(Success);
    };
    try {
      poll_until(is_done, check_ranks_);
    } catch (...) {
      abandon();
      throw;
    }
  }

  NcclLibrary nccl_;
  int64_t free_at_start_ = free_bytes();
  int device_ = current_device();
  Queue::pointer work_;
  Queue stream_ = make_queue();
  void* on_device_;
  std::byte* on_host_;
  NcclLibrary::Communicator communicator_ = nullptr;
  std::function<void()> check_ranks_;
};

}  // namespace
}  // namespace burnish::runtime

burnish::Collectives* burnish_create_collectives(burnish::Backend& backend) {
  return new burnish::runtime::NcclCollectives(static_cast<burnish::runtime::RuntimeBackend&>(backend));
}
