// The first kernel that a device runs.
#include <array>
#include <memory>

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"
#include "burnish/error.h"

namespace burnish::gpu {
namespace {

struct ProbeKernel {
  static constexpr int kMaxThreads = 64;
  Tensor answers;

  BURNISH_DEVICE void operator()() const {
    const float sum = block_reduce(static_cast<float>(thread_index() + 1), Add{});
    if (thread_index() > 0) return;
    *at<float>(answers, 0, 0) = kWaveLanes;
    *at<float>(answers, 0, 1) = kHasMatrixCores ? 1 : 0;
    *at<float>(answers, 0, 2) = sum;
  }
};

}  // namespace

void GpuBackend::start(const GpuTraits& device) {
  std::array<float, 3> found{};
  const auto free = [this](void* memory) { release(memory); };
  const std::unique_ptr<void, decltype(free)> memory(allocate(sizeof(found)), free);
  const Tensor answers{memory.get(), DType::F32, 1, found.size(), found.size()};
  upload(found.data(), answers);
  launch(stream(), {1, ProbeKernel::kMaxThreads, kReduceBytes}, ProbeKernel{answers});
  download(answers, found.data());

  const auto [built_lanes, has_matrix_cores, sum] = found;
  if (built_lanes == 0) throw Error("a first kernel ran but wrote nothing; check that the driver suits the runtime");
  if (static_cast<int>(built_lanes) != device.wave_lanes) {
    throw Error("the kernels were built for waves of " + std::to_string(static_cast<int>(built_lanes)) +
                " lanes, but this device's have " + std::to_string(device.wave_lanes) +
                "; build again for its own architecture, and unset HSA_OVERRIDE_GFX_VERSION");
  }
  if (sum != 2080) {
    throw Error("a first kernel summed 1 to 64 as " + std::to_string(sum) + ", not 2080; update the driver");
  }
  traits_ = device;
  traits_.has_matrix_cores &= has_matrix_cores != 0;
}

}  // namespace burnish::gpu
