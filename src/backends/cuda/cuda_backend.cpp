#include <vector>

#include "backends/cuda/products.h"
#include "backends/cuda/uploader.h"
#include "backends/hopper/attention.h"
#include "core/error.h"

namespace burnish::cuda {
namespace {

/// Of the first visible device; CUDA_VISIBLE_DEVICES says which that is.
cudaDeviceProp usable_device() {
  int driver_version = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0)
    fail("no NVIDIA driver is installed");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "find a GPU");
  if (properties.major < 8) {
    fail("the {} is sm_{}{}, and Burnish needs sm_80 or newer", static_cast<const char*>(properties.name),
         properties.major, properties.minor);
  }
  return properties;
}

Handle<cudaStream_t, cudaStreamDestroy> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Handle<cudaStream_t, cudaStreamDestroy>(stream);
}

class CudaBackend final : public gpu::GpuBackend {
 public:
  explicit CudaBackend(const BackendOptions& options) {
    if (properties_.major == 9 && !options.portable_kernels) {
      next_task_.reset(static_cast<uint32_t*>(allocate(sizeof(uint32_t))));
      zero(next_task_.get(), sizeof(uint32_t));
    }
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "read the GPU's free memory");
    info_ = {.name = properties_.name,
             .computes_bf16 = true,
             .total_memory = static_cast<int64_t>(total),
             .free_memory = static_cast<int64_t>(free),
             .overhead = static_cast<int64_t>(total - free),
             .best_pass_tokens = 16384,
             .best_head_rows = 4096};
  }

  DeviceInfo info() const override { return info_; }
  gpu::Stream stream() const override { return stream_.get(); }
  int multiprocessors() const override { return properties_.multiProcessorCount; }

  std::string fp8_obstacle() const override {
    return properties_.major == 9 && Products::scales_rows() ? "" : "an sm_90 GPU and CUDA 12.9 or newer";
  }

  void run(const Op& op, std::span<std::byte> workspace) override {
    const auto* forward = std::get_if<op::Attention>(&op);
    const auto* backward = std::get_if<op::AttentionBackward>(&op);
    if (next_task_ && forward != nullptr && gpu::has_tiled_shape(*forward)) {
      hopper::attention({*this, workspace.data()}, *forward, next_task_.get());
    } else if (next_task_ && backward != nullptr && gpu::has_tiled_shape(backward->forward)) {
      hopper::attention_backward({*this, workspace.data()}, *backward, next_task_.get());
    } else {
      GpuBackend::run(op, workspace);
    }
  }

  void* allocate(int64_t bytes) override {
    void* memory = nullptr;
    if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess) {
      cudaGetLastError();  // Or the next launch would report it again.
      fail("CUDA could not allocate {} bytes ({}); close other programs on the GPU, or set a lower `memory_limit`",
           bytes, cudaGetErrorString(status));
    }
    return memory;
  }

  void release(void* memory) noexcept override { cudaFree(memory); }

  void* allocate_pinned(int64_t bytes) override {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, bytes), fmt::format("pin {} bytes of host memory for offloaded activations", bytes));
    return memory;
  }

  void release_pinned(void* memory) noexcept override { cudaFreeHost(memory); }

  void start_transfer(const void* source, void* target, int64_t bytes) override {
    make_wait(transfers_.get(), stream_.get());
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, transfers_.get()), "start a transfer");
  }

  void await_transfers() override { make_wait(stream_.get(), transfers_.get()); }

  void zero(void* memory, int64_t bytes) override {
    check(cudaMemsetAsync(memory, 0, bytes, stream_.get()), "clear memory");
  }

  void upload(const void* host, const Tensor& tensor) override { uploader_.upload(host, tensor, stream_.get()); }

  void download(const Tensor& tensor, void* host) override {
    const int64_t row_bytes = tensor.columns * size_of(tensor.dtype);
    check(tensor.is_contiguous()
              ? cudaMemcpyAsync(host, tensor.data, tensor.bytes(), cudaMemcpyDeviceToHost, stream_.get())
              : cudaMemcpy2DAsync(host, row_bytes, tensor.data, tensor.stride * size_of(tensor.dtype), row_bytes,
                                  tensor.rows, cudaMemcpyDeviceToHost, stream_.get()),
          "copy from the device");
    check(cudaStreamSynchronize(stream_.get()), "finish its work");
  }

  void multiply(const gpu::Product& product, std::byte* workspace) override {
    products_.multiply(product, workspace, stream_.get());
  }

  int64_t mark_time() override {
    marks_.push_back(make_event(cudaEventDefault));
    check(cudaEventRecord(marks_.back().get(), stream_.get()), "record an event");
    return std::ssize(marks_) - 1;
  }

  double seconds_between(int64_t earlier, int64_t later) override {
    float milliseconds = 0;
    check(cudaEventSynchronize(marks_.at(later).get()), "finish its work");
    check(cudaEventElapsedTime(&milliseconds, marks_.at(earlier).get(), marks_.at(later).get()), "read its clock");
    return milliseconds / 1e3;
  }

 private:
  /// Later work on `waiting` starts only when the work now on `awaited` is done.
  void make_wait(cudaStream_t waiting, cudaStream_t awaited) {
    check(cudaEventRecord(handover_.get(), awaited), "record an event");
    check(cudaStreamWaitEvent(waiting, handover_.get()), "order its streams");
  }

  cudaDeviceProp properties_ = usable_device();
  Handle<cudaStream_t, cudaStreamDestroy> stream_ = make_stream();
  Handle<cudaStream_t, cudaStreamDestroy> transfers_ = make_stream();
  Event handover_ = make_event(cudaEventDisableTiming);
  Uploader uploader_;
  Products products_;
  Handle<uint32_t*, cudaFree> next_task_;  ///< Present if the sm_90 kernels are in use.
  std::vector<Event> marks_;
  DeviceInfo info_;
};

}  // namespace
}  // namespace burnish::cuda

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& options) {
  return new burnish::cuda::CudaBackend(options);
}
