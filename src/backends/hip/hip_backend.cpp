#include "backends/amd/devices.h"
#include "backends/amd/hipblas.h"
#include "backends/discovery/libraries.h"
#include "backends/runtime/runtime_backend.h"
#include "core/error.h"
#include "platform/shared_library.h"

namespace burnish::hip {
namespace {

hipDeviceProp_t properties_of(int index) {
  hipDeviceProp_t device{};
  runtime::check(hipGetDeviceProperties(&device, index), "describe a GPU");
  return device;
}

/// The runtime may abort where it has no code for a device, so that is checked before anything else is asked of it.
void check_gpu(const discovery::GpuFacts& facts) {
  amd::check_architecture(facts.architecture, BURNISH_HIP_ARCHITECTURES);
  if (const size_t bytes = properties_of(facts.index).sharedMemPerBlock; bytes < gpu::kAmdSharedBytes)
    fail("the GPU gives a block {} bytes of shared memory, and Burnish needs {}", bytes, gpu::kAmdSharedBytes);
}

class HipBackend final : public runtime::RuntimeBackend {
 public:
  HipBackend(const discovery::GpuFacts& facts, const hipDeviceProp_t& device, const BackendOptions& options) {
    start({.multiprocessors = device.multiProcessorCount, .wave_lanes = device.warpSize}, options);
    int version = 0;
    runtime::check(hipRuntimeGetVersion(&version), "tell its version");
    const int major = version / 10'000'000;

    DeviceInfo info;
    try {
      start_hipblas(major, facts.architecture);
    } catch (const Error& error) {
      if (!has_fp16_products())  // The library would serve only fp32.
        info.notice = fmt::format("products run on Burnish's own, slower kernels: {}", error.what());
    }
    info.details =
        fmt::format("{}, waves of {}, {}, HIP {}.{}, {}, built for {}", static_cast<const char*>(device.gcnArchName),
                    device.warpSize, traits().has_matrix_cores ? "matrix cores" : "no matrix cores", major,
                    version / 100'000 % 100, library_ ? "hipBLAS" : "no hipBLAS", BURNISH_HIP_ARCHITECTURES);
    info.shares_host_memory =
        facts.is_integrated &&
        amd::takes_host_memory(facts.architecture, static_cast<int64_t>(device.totalGlobalMem),
                               fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0", device.pciDomainID,
                                           device.pciBusID, device.pciDeviceID));
    describe(facts, std::move(info));
  }

  gpu::ProductLibrary* library() const override { return library_.get(); }

 private:
  void start_hipblas(int rocm_major, std::string_view architecture) {
    const std::filesystem::path runtime = file_that_holds(reinterpret_cast<void*>(&hipFree));
    discovery::use_first_of(discovery::rocm_library_places(amd::hipblas_file(rocm_major), runtime),
                            [&](const std::filesystem::path& file) {
                              auto library = amd::load_hipblas(file, architecture, stream());
                              run_first_product(*library);
                              library_ = std::move(library);
                            });
  }

  std::unique_ptr<gpu::ProductLibrary> library_;
};

}  // namespace
}  // namespace burnish::hip

std::vector<burnish::discovery::GpuFacts> burnish::runtime::usable_gpus() {
  int count = 0;
  if (hipGetDeviceCount(&count) != hipSuccess || count == 0)
    fail("HIP finds no AMD GPU; check that `rocminfo` lists one, and that HIP_VISIBLE_DEVICES does not hide it");
  std::vector<discovery::GpuFacts> visible;
  for (int index = 0; index < count; ++index) {
    const hipDeviceProp_t device = hip::properties_of(index);
    const std::string architecture(amd::without_features(device.gcnArchName));
    visible.push_back({index, device.name, architecture, device.integrated != 0 || amd::is_apu(architecture),
                       static_cast<int64_t>(device.totalGlobalMem)});
  }
  return discovery::gpus_to_use(visible, hip::check_gpu);
}

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& options) {
  const burnish::discovery::GpuFacts gpu = burnish::runtime::open_gpu();
  return new burnish::hip::HipBackend(gpu, burnish::hip::properties_of(gpu.index), options);
}
