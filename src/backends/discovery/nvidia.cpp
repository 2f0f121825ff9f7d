#include "backends/discovery/nvidia.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace burnish::discovery {
namespace {

constexpr int kOldestCapability = 75;

/// The number that `text` starts with.
int number_in(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// 89 for sm_89.
int capability_of(const GpuFacts& gpu) { return number_in(std::string_view(gpu.architecture).substr(3)); }

}  // namespace

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void check_driver(const CudaSoftware& cuda) {
  if (cuda.driver == 0) fail("no NVIDIA driver is installed");
  if (cuda.driver / 1000 >= cuda.toolkit / 1000) return;
  fail("the NVIDIA driver is for CUDA {}, but Burnish was built with {}; update the driver{}",
       cuda_version_text(cuda.driver), cuda_version_text(cuda.toolkit),
       cuda.driver >= 12000 ? ", or build with an older CUDA" : "");
}

// Machine code runs on later cards of the same major number, under any driver of the toolkit's major version. PTX runs
// on every later card, but only a driver that is as new as the toolkit can compile it.
void check_code_for(const GpuFacts& gpu, const CudaSoftware& cuda) {
  const int capability = capability_of(gpu);
  if (capability < kOldestCapability)
    fail("the {} is {}, and Burnish needs sm_{} or newer", gpu.name, gpu.architecture, kOldestCapability);
  bool has_ptx = false;
  for (std::string_view rest = cuda.built; !rest.empty();) {
    const std::string_view target = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(rest.size(), target.size() + 1));
    const int number = number_in(target);
    if (number > capability) continue;
    if (!target.ends_with("-virtual") && number / 10 == capability / 10) return;
    has_ptx |= !target.ends_with("-real");
  }
  if (!has_ptx) {
    fail("the {} is {}, and this build has code only for {}; run `scripts/build -DCMAKE_CUDA_ARCHITECTURES={}`",
         gpu.name, gpu.architecture, cuda.built, capability);
  }
  if (cuda.driver >= cuda.toolkit) return;
  fail(
      "this build has only PTX of CUDA {} for the {}, and a driver for CUDA {} cannot compile that; update the driver, "
      "or run `scripts/build -DCMAKE_CUDA_ARCHITECTURES={}`",
      cuda_version_text(cuda.toolkit), gpu.name, cuda_version_text(cuda.driver), capability);
}

void check_cublas_for(const GpuFacts& gpu, int64_t version) {
  if (capability_of(gpu) >= 100 && version < 120800)
    fail("cuBLASLt {}.{} is older than the {}, which needs 12.8", version / 10000, version / 100 % 100, gpu.name);
}

}  // namespace burnish::discovery
