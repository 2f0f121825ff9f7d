#include "backends/runtime/runtime_backend.h"

#include "core/error.h"
#include "ranks/collectives.h"

namespace burnish::runtime {
namespace {

thread_local size_t wanted = 0;  // Among the usable GPUs, modulo their number.
thread_local int current = 0;    // Among the visible ones. Each thread has its own, and starts on the first.

void work_on(int device) {
  if (device == current) return;
  check(BURNISH_RUNTIME(SetDevice)(device), "choose its device");
  current = device;
}

}  // namespace

discovery::GpuFacts open_gpu() {
  std::vector<discovery::GpuFacts> gpus = usable_gpus();
  discovery::put_best_first(gpus);
  const discovery::GpuFacts& gpu = gpus[wanted % gpus.size()];
  work_on(gpu.index);
  return gpu;
}

int current_device() { return current; }

gpu::Stream RuntimeBackend::stream() const {
  work_on(device_);
  return stream_.get();
}

void RuntimeBackend::run_first_product(gpu::ProductLibrary& library) {
  constexpr int64_t kSide = 64;
  constexpr int64_t kBytes = gpu::kProductWorkspace + 2 * kSide * kSide * size_of(DType::F32);
  const Handle<std::byte*, BURNISH_RUNTIME(Free)> memory(static_cast<std::byte*>(allocate(kBytes)));
  zero(memory.get(), kBytes);
  for (const DType dtype : {DType::BF16, DType::F32}) {
    const Tensor both{memory.get() + gpu::kProductWorkspace, dtype, 2 * kSide, kSide, kSide};
    const Tensor factor = both.slice_rows(0, kSide);
    const gpu::Product product{.left = factor, .right = factor, .output = both.slice_rows(kSide, kSide)};
    if (!library.takes(product)) continue;
    library.multiply(product, memory.get());
    break;
  }
  check(BURNISH_RUNTIME(StreamSynchronize)(stream_.get()), fmt::format("finish {}'s first product", library.name()));
}

void RuntimeBackend::describe(discovery::GpuFacts gpu, DeviceInfo info) {
  size_t free = 0;
  size_t total = 0;
  check(BURNISH_RUNTIME(MemGetInfo)(&free, &total), "read the GPU's free memory");
  gpu.total_memory = static_cast<int64_t>(total);
  gpu.free_memory = static_cast<int64_t>(free);
  info_ = std::move(info);
  info_.name = gpu.name;
  discovery::set_memory(info_, gpu, host_memory());
  info_.computes_bf16 = true;
  info_.fp16_products = has_fp16_products();
  info_.best_pass_tokens = 16384;
  info_.best_head_rows = 4096;
}

void* RuntimeBackend::allocate(int64_t bytes) {
  work_on(device_);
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
  work_on(device_);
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
  work_on(device_);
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

std::function<void(void*)> RuntimeBackend::start_download(const Tensor& tensor) {
  work_on(device_);
  return downloader_.start(tensor, stream_);
}

int64_t RuntimeBackend::mark_time() {
  work_on(device_);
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

int burnish_count_best_gpus() {
  std::vector<burnish::discovery::GpuFacts> gpus = burnish::runtime::usable_gpus();
  return burnish::discovery::put_best_first(gpus);
}

int burnish_choose_device(int index) {
  burnish::runtime::wanted = index;
  return static_cast<int>(burnish::runtime::usable_gpus().size());
}
