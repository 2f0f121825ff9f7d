// The variable BURNISH_EMULATE changes the device, by words that spaces separate:
//   no-matrix-cores, no-library, integrated, other-width
//   nan:OP, idle:OP, skew:OP     the op's first kernel gives NaN, writes nothing, or is 20% off
//   library                      so does each tier that uses the library
//   always                       so do its plainer kernels
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "backends/reference/reference_backend.h"
#include "backends/reference/reference_ops.h"
#include "emulator/gpu_platform.h"
#include "emulator/host_products.h"

namespace burnish::emulator {
namespace {

void scale(const Tensor& matrix, double factor) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    reference::Row row = reference::get(matrix, i);
    for (double& value : row) value *= factor;
    reference::put(row, matrix, i);
  }
}

class EmulatorBackend final : public gpu::GpuBackend {
 public:
  EmulatorBackend(const char* words, const BackendOptions& options)
      : words_(fmt::format(" {} ", words != nullptr ? words : "")) {
    start({.multiprocessors = 4,
           .wave_lanes = has("other-width") ? 96 - gpu::kWaveLanes : gpu::kWaveLanes,
           .has_matrix_cores = !has("no-matrix-cores"),
           .shared_bytes = gpu::kSharedBytes},
          options);
  }

  DeviceInfo info() const override {
    constexpr int64_t kMemory = int64_t{1} << 40;  // More than the host has.
    return {.name = "emulator",
            .details = fmt::format("waves of {}", gpu::kWaveLanes),
            .computes_bf16 = true,
            .fp16_products = has_fp16_products(),
            .total_memory = kMemory,
            .free_memory = kMemory,
            .shares_host_memory = has("integrated"),
            .short_pass_tokens = 16};
  }
  gpu::Stream stream() const override { return nullptr; }
  gpu::ProductLibrary* library() const override { return has("no-library") ? nullptr : products_.get(); }

  void run(const Op& op, std::span<std::byte> workspace) override {
    const auto suffers = [&](std::string_view fault) {
      return has(fmt::format("{}:{}", fault, name_of(op))) &&
             (has("always") || tier_of(op) == gpu::Tier::Vendor || (has("library") && uses_library(tier_of(op))));
    };
    if (suffers("idle")) return;
    GpuBackend::run(op, workspace);
    if (suffers("nan")) scale(results_of(op).back().slice_rows(0, 1).slice_columns(0, 1), NAN);
    if (suffers("skew")) scale(results_of(op).back(), 1.2);
  }

  void* allocate(int64_t bytes) override { return host_.allocate(bytes); }
  void release(void* memory) noexcept override { host_.release(memory); }
  void zero(void* memory, int64_t bytes) override { std::memset(memory, 0, bytes); }
  void start_transfer(const void* source, void* target, int64_t bytes) override {
    host_.start_transfer(source, target, bytes);
  }
  void await_transfers() override { host_.await_transfers(); }
  void upload(const void* host, const Tensor& tensor) override { host_.upload(host, tensor); }
  void download(const Tensor& tensor, void* host) override { host_.download(tensor, host); }
  int64_t mark_time() override { return host_.mark_time(); }
  double seconds_between(int64_t earlier, int64_t later) override { return host_.seconds_between(earlier, later); }

 private:
  bool has(std::string_view word) const { return words_.find(fmt::format(" {} ", word)) != std::string::npos; }

  std::string words_;
  ReferenceBackend host_;
  std::unique_ptr<HostProducts> products_ = std::make_unique<HostProducts>(!gpu::kIsAmd);
};

}  // namespace
}  // namespace burnish::emulator

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& options) {
  return new burnish::emulator::EmulatorBackend(std::getenv("BURNISH_EMULATE"), options);
}
