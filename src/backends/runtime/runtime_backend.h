#pragma once

#include <vector>

#include "backends/discovery/gpus.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/runtime/downloader.h"
#include "backends/runtime/uploader.h"

namespace burnish::runtime {

/// Each platform defines this. It throws an Error with a remedy if there is none.
std::vector<discovery::GpuFacts> usable_gpus();

/// Makes this thread work on the usable GPU that burnish_choose_device picked, or else on the best.
discovery::GpuFacts open_gpu();

/// The index of the GPU that this thread works on.
int current_device();

/// Memory, streams and time on the current device. Any thread may use it, one at a time.
class RuntimeBackend : public gpu::GpuBackend {
 public:
  DeviceInfo info() const override { return info_; }
  gpu::Stream stream() const override;

  void* allocate(int64_t bytes) override;
  void release(void* memory) noexcept override;
  void* allocate_pinned(int64_t bytes) override;
  void release_pinned(void* memory) noexcept override;
  void start_transfer(const void* source, void* target, int64_t bytes) override;
  void await_transfers() override;
  void zero(void* memory, int64_t bytes) override;
  void upload(const void* host, const Tensor& tensor) override;
  void download(const Tensor& tensor, void* host) override;
  std::function<void(void*)> start_download(const Tensor& tensor) override;
  int64_t mark_time() override;
  double seconds_between(int64_t earlier, int64_t later) override;

 protected:
  /// Makes a library load its kernels and take its memory now, so that the plan counts them. Throws an Error if it
  /// cannot multiply on this GPU.
  void run_first_product(gpu::ProductLibrary& library);

  /// Completes `info` with the memory as it stands. A platform's constructor calls it once its libraries are loaded.
  void describe(discovery::GpuFacts gpu, DeviceInfo info);

 private:
  /// Later work on `waiting` starts only when the work now on `awaited` is done.
  void make_wait(const Queue& waiting, const Queue& awaited);

  int device_ = current_device();
  Queue stream_ = make_queue();
  Queue transfers_ = make_queue();
  Event handover_ = make_event(BURNISH_RUNTIME(EventDisableTiming));
  Uploader uploader_;
  Downloader downloader_;
  std::vector<Event> marks_;
  DeviceInfo info_;
};

}  // namespace burnish::runtime
