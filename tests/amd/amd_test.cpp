#include <array>

#include "backends/amd/devices.h"
#include "backends/amd/hipblas.h"
#include "burnish/error.h"
#include "platform/shared_library.h"
#include "support/testing.h"

namespace burnish::amd {
namespace {

std::string error_of(const std::function<void()>& action) try {
  action();
  return {};
} catch (const Error& error) {
  return error.what();
}

TEST(Hipblas, MultipliesThroughTheSignaturesOfRocm6And7) {
  EXPECT_EQ(hipblas_file(6), "libhipblas.so.2");
  EXPECT_EQ(hipblas_file(7), "libhipblas.so.3");
  EXPECT_THROW(hipblas_file(5), Error);
  for (const char* name : {"fake_hipblas_6", "fake_hipblas_7"}) {
    const auto library = load_hipblas(module_path(name), "gfx1151", nullptr);
    std::byte workspace{};
    // [1 2 3; 4 5 6], in rows of four.
    std::array<BFloat16, 8> values{};
    for (int i = 0; i < 6; ++i) values[i + i / 3] = to_bfloat16(static_cast<float>(i + 1));
    const Tensor x{values.data(), DType::BF16, 2, 3, 4};
    const auto product = [&](gpu::Product p, int64_t rows, int64_t columns) {
      std::vector<float> sums(rows * columns, 100);
      p.output = {sums.data(), DType::F32, rows, columns, columns};
      library->multiply(p, &workspace);
      return sums;
    };
    using Values = std::vector<float>;
    EXPECT_EQ(product({.left = x.slice_columns(0, 2), .right = x}, 2, 3), (Values{9, 12, 15, 24, 33, 42}));
    EXPECT_EQ(product({.left = x.slice_rows(1, 1), .right = x, .transpose_right = true, .scale = 2}, 1, 2),
              (Values{64, 154}));
    EXPECT_EQ(product({.left = x, .transpose_left = true, .right = x.slice_columns(0, 1), .accumulate = true}, 3, 1),
              (Values{117, 122, 127}));
  }
}

TEST(Hipblas, IsNotUsedWhereItIsMissingOrWouldAbort) {
  EXPECT_NE(error_of([] { load_hipblas("libhipblas.so.99", "gfx1152", nullptr); }).find("libhipblas.so.99"),
            std::string::npos);
  const TemporaryFolder lib;
  const std::filesystem::path file = lib.path() / "libhipblas.so.2";
  std::filesystem::copy_file(module_path("fake_hipblas_6"), file);
  lib.write("rocblas/library/TensileLibrary_lazy_gfx1151.dat", "");
  EXPECT_EQ(error_of([&] { load_hipblas(file, "gfx1151", nullptr); }), "");
  EXPECT_EQ(error_of([&] { load_hipblas(file, "gfx1152", nullptr); }),
            "the rocBLAS in " + lib.path().string() + " has no kernels for gfx1152");
}

TEST(Hipblas, LeavesToOurKernelsWhatRocblasHasNotTuned) {
  const auto takes = [](const char* rocm, const char* architecture, DType operands, DType result) {
    const gpu::Product gradient{.left = {.dtype = operands}, .transpose_left = true, .output = {.dtype = result}};
    return load_hipblas(module_path(rocm), architecture, nullptr)->takes(gradient);
  };
  using enum DType;
  EXPECT_FALSE(takes("fake_hipblas_6", "gfx1100", BF16, F32));
  EXPECT_TRUE(takes("fake_hipblas_6", "gfx1100", BF16, BF16));
  EXPECT_TRUE(takes("fake_hipblas_7", "gfx1100", BF16, F32));
  EXPECT_TRUE(takes("fake_hipblas_6", "gfx942", BF16, F32));
  EXPECT_FALSE(takes("fake_hipblas_6", "gfx1030", BF16, BF16));
  EXPECT_TRUE(takes("fake_hipblas_6", "gfx1030", F32, F32));
}

TEST(AmdDevices, AnArchitectureMustMatchWhole) {
  EXPECT_EQ(without_features("gfx942:sramecc+:xnack-"), "gfx942");
  EXPECT_EQ(error_of([] { check_architecture("gfx90a", "gfx1100 gfx90a:xnack-"); }), "");
  EXPECT_TRUE(error_of([] {
                check_architecture("gfx115", "gfx1151 gfx1152");
              }).starts_with("the GPU is gfx115, and this build has code only for gfx1151 gfx1152; run"));
}

TEST(AmdDevices, AnApuTakesHostMemoryBeyondWhatWasSetAside) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  const TemporaryFolder device;
  EXPECT_TRUE(takes_host_memory("gfx1151", 96 * kGiB, device.path()));
  device.write("mem_info_vram_total", std::to_string(96 * kGiB) + "\n");
  EXPECT_FALSE(takes_host_memory("gfx1151", 96 * kGiB, device.path()));
  EXPECT_TRUE(takes_host_memory("gfx942", 96 * kGiB, device.path()));
  device.write("mem_info_vram_total", std::to_string(kGiB / 2) + "\n");
  EXPECT_TRUE(takes_host_memory("gfx1151", 62 * kGiB, device.path()));
}

}  // namespace
}  // namespace burnish::amd
