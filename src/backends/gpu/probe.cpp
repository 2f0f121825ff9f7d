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
    *at<float>(answers, 0, 3) = kSharedBytes;
    *at<float>(answers, 0, 4) = kHasDotProducts ? 1 : 0;
    *at<float>(answers, 0, 5) = kHasTilesOf<BFloat16> ? 1 : 0;
    *at<float>(answers, 0, 6) = kHasTilesOf<Float16> ? 1 : 0;
    *at<float>(answers, 0, 7) = kHasTilesOf<Fp8Pair> ? 1 : 0;
    *at<float>(answers, 0, 8) = kHasTilesOf<Int8Pair> ? 1 : 0;
  }
};

}  // namespace

void GpuBackend::start(const GpuTraits& device, const BackendOptions& options) {
  std::array<float, 9> found{};
  const auto free = [this](void* memory) { release(memory); };
  const std::unique_ptr<void, decltype(free)> memory(allocate(sizeof(found)), free);
  const Tensor answers{memory.get(), DType::F32, 1, found.size(), found.size()};
  upload(found.data(), answers);
  launch(stream(), {1, ProbeKernel::kMaxThreads, kReduceBytes}, ProbeKernel{answers});
  download(answers, found.data());

  const auto [built_lanes, has_matrix_cores, sum, built_shared_bytes, dots, bf16, fp16, fp8, int8] = found;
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
  // A newer card that runs sm_75's code acts as one of those in every way.
  if (built_shared_bytes < kNvidiaSharedBytes) traits_.shared_bytes = static_cast<int>(built_shared_bytes);
  traits_.formats = traits_.has_matrix_cores ? std::array{bf16 != 0, fp16 != 0, fp8 != 0, int8 != 0}
                                             : std::array{false, dots != 0, false, dots != 0};
  has_fp16_products_ = traits_.has(ProductFormat::Fp16) && (options.fp16_products || !traits_.has(ProductFormat::Bf16));
}

}  // namespace burnish::gpu
