#include "backends/runtime/runtime_backend.h"

#include "core/error.h"
#include "ranks/collectives.h"

namespace burnish::runtime {
namespace {

thread_local int chosen = 0;  // As the runtime's own choice is.

}  // namespace

int chosen_device() { return chosen; }

void RuntimeBackend::describe(DeviceInfo info) {
  size_t free = 0;
  size_t total = 0;
  check(BURNISH_RUNTIME(MemGetInfo)(&free, &total), "read the GPU's free memory");
  info_ = std::move(info);
  info_.computes_bf16 = true;
  info_.total_memory = static_cast<int64_t>(total);
  info_.free_memory = static_cast<int64_t>(free);
  info_.overhead = static_cast<int64_t>(total - free);
  info_.best_pass_tokens = 16384;
  info_.best_head_rows = 4096;
}

void* RuntimeBackend::allocate(int64_t bytes) {
  void* memory = nullptr;
  try {
    check(BURNISH_RUNTIME(Malloc)(&memory, bytes), fmt::format("allocate {} bytes", bytes));
  } catch (const Error& error) {
    fail("{}; close other programs on the GPU, or set a lower `memory_limit`", error.what());
  }
  return memory;
}

void RuntimeBackend::release(void* memory) noexcept { static_cast<void>(BURNISH_RUNTIME(Free)(memory)); }

void* RuntimeBackend::allocate_pinned(int64_t bytes) {
  void* memory = nullptr;
  check(pin(&memory, bytes), fmt::format("pin {} bytes of host memory for offloading", bytes));
  return memory;
}

void RuntimeBackend::release_pinned(void* memory) noexcept { static_cast<void>(unpin(memory)); }

void RuntimeBackend::start_transfer(const void* source, void* target, int64_t bytes) {
  make_wait(transfers_, stream_);
  check(BURNISH_RUNTIME(MemcpyAsync)(target, source, bytes, BURNISH_RUNTIME(MemcpyDefault), transfers_.get()),
        "start a transfer");
}

void RuntimeBackend::await_transfers() { make_wait(stream_, transfers_); }

void RuntimeBackend::zero(void* memory, int64_t bytes) {
  check(BURNISH_RUNTIME(MemsetAsync)(memory, 0, bytes, stream_.get()), "clear memory");
}

void RuntimeBackend::upload(const void* host, const Tensor& tensor) { uploader_.upload(host, tensor, stream_); }

void RuntimeBackend::download(const Tensor& tensor, void* host) {
  const int64_t row_bytes = tensor.columns * size_of(tensor.dtype);
  constexpr auto kToHost = BURNISH_RUNTIME(MemcpyDefault);  // The tensor may be in pinned memory.
  check(tensor.is_contiguous()
            ? BURNISH_RUNTIME(MemcpyAsync)(host, tensor.data, tensor.bytes(), kToHost, stream_.get())
            : BURNISH_RUNTIME(Memcpy2DAsync)(host, row_bytes, tensor.data, tensor.stride * size_of(tensor.dtype),
                                             row_bytes, tensor.rows, kToHost, stream_.get()),
        "copy from the device");
  check(BURNISH_RUNTIME(StreamSynchronize)(stream_.get()), "finish its work");
}

int64_t RuntimeBackend::mark_time() {
  marks_.push_back(make_event(BURNISH_RUNTIME(EventDefault)));
  check(BURNISH_RUNTIME(EventRecord)(marks_.back().get(), stream_.get()), "record an event");
  return std::ssize(marks_) - 1;
}

double RuntimeBackend::seconds_between(int64_t earlier, int64_t later) {
  float milliseconds = 0;
  check(BURNISH_RUNTIME(EventSynchronize)(marks_.at(later).get()), "finish its work");
  check(BURNISH_RUNTIME(EventElapsedTime)(&milliseconds, marks_.at(earlier).get(), marks_.at(later).get()),
        "read its clock");
  return milliseconds / 1e3;
}

void RuntimeBackend::make_wait(const Queue& waiting, const Queue& awaited) {
  check(BURNISH_RUNTIME(EventRecord)(handover_.get(), awaited.get()), "record an event");
  check(BURNISH_RUNTIME(StreamWaitEvent)(waiting.get(), handover_.get(), 0), "order its streams");
}

}  // namespace burnish::runtime

int burnish_choose_device(int index) {
  using namespace burnish::runtime;
  int count = 0;
  if (BURNISH_RUNTIME(GetDeviceCount)(&count) != BURNISH_RUNTIME(Success)) return 0;  // Starting the back end says why.
  if (count == 0 || index % count == chosen) return count;
  check(BURNISH_RUNTIME(SetDevice)(index % count), "choose its device");
  chosen = index % count;
  return count;
}
