#include "backends/amd/devices.h"
#include "backends/amd/hipblas.h"
#include "backends/runtime/runtime_backend.h"
#include "core/error.h"
#include "platform/shared_library.h"

namespace burnish::hip {
namespace {

/// The runtime may abort where it has no code for a device, so that is checked before anything else is asked of it.
hipDeviceProp_t usable_device() {
  int count = 0;
  if (hipGetDeviceCount(&count) != hipSuccess || count == 0)
    fail("HIP finds no AMD GPU; check that `rocminfo` lists one, and that HIP_VISIBLE_DEVICES does not hide it");
  hipDeviceProp_t device{};
  runtime::check(hipGetDeviceProperties(&device, runtime::chosen_device()), "find a GPU");
  amd::check_architecture(amd::without_features(device.gcnArchName), BURNISH_HIP_ARCHITECTURES);
  if (device.sharedMemPerBlock < gpu::kAmdSharedBytes) {
    fail("the GPU gives a block {} bytes of shared memory, and Burnish needs {}", device.sharedMemPerBlock,
         gpu::kAmdSharedBytes);
  }
  return device;
}

class HipBackend final : public runtime::RuntimeBackend {
 public:
  explicit HipBackend(const hipDeviceProp_t& device) {
    start({.multiprocessors = device.multiProcessorCount, .wave_lanes = device.warpSize});
    const std::string_view architecture = amd::without_features(device.gcnArchName);
    int version = 0;
    runtime::check(hipRuntimeGetVersion(&version), "tell its version");
    const int major = version / 10'000'000;

    DeviceInfo info{.name = device.name};
    try {
      start_hipblas(amd::hipblas_file(major), architecture);
    } catch (const Error& error) {
      library_.reset();
      info.notice = fmt::format("products run on Burnish's own, slower kernels: {}", error.what());
    }
    info.details =
        fmt::format("{}, waves of {}, {}, HIP {}.{}, {}, built for {}", static_cast<const char*>(device.gcnArchName),
                    device.warpSize, traits().has_matrix_cores ? "matrix cores" : "no matrix cores", major,
                    version / 100'000 % 100, library_ ? "hipBLAS" : "no hipBLAS", BURNISH_HIP_ARCHITECTURES);
    info.shares_host_memory =
        device.integrated != 0 &&
        amd::takes_host_memory(architecture, static_cast<int64_t>(device.totalGlobalMem),
                               fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0", device.pciDomainID,
                                           device.pciBusID, device.pciDeviceID));
    describe(std::move(info));
  }

  gpu::ProductLibrary* library() const override { return library_.get(); }
  std::string fp8_unsupported_reason() const override { return "an NVIDIA sm_90 GPU"; }

 private:
  /// It takes the library that lies beside the runtime, if there is one. A first product makes it load its kernels and
  /// take its memory now, so that the plan counts them.
  void start_hipblas(const std::string& name, std::string_view architecture) {
    const std::filesystem::path beside = file_that_holds(reinterpret_cast<void*>(&hipFree)).parent_path() / name;
    library_ = amd::load_hipblas(exists(beside) ? beside : beside.filename(), architecture, stream());
    constexpr int64_t kSide = 64;
    constexpr int64_t kBytes = gpu::kProductWorkspace + 2 * kSide * kSide * size_of(DType::BF16);
    const runtime::Handle<std::byte*, hipFree> memory(static_cast<std::byte*>(allocate(kBytes)));
    zero(memory.get(), kBytes);
    const Tensor both{memory.get() + gpu::kProductWorkspace, DType::BF16, 2 * kSide, kSide, kSide};
    const Tensor factor = both.slice_rows(0, kSide);
    library_->multiply({.left = factor, .right = factor, .output = both.slice_rows(kSide, kSide)}, memory.get());
    runtime::check(hipStreamSynchronize(static_cast<hipStream_t>(stream())), "finish hipBLAS's first product");
  }

  std::unique_ptr<gpu::ProductLibrary> library_;
};

}  // namespace
}  // namespace burnish::hip

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& /*options*/) {
  return new burnish::hip::HipBackend(burnish::hip::usable_device());
}
