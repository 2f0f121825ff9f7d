#include <cstdlib>

#include <unistd.h>

#include "backends/discovery/gpus.h"
#include "backends/reference/reference_backend.h"
#include "check/trial.h"
#include "nn/small_model.h"
#include "ops/forwarding_backend.h"
#include "platform/system.h"
#include "session/memory.h"
#include "session/modules.h"
#include "session/session.h"
#include "support/testing.h"

namespace burnish {
namespace {

TEST(DeviceAccess, NamesTheFileThatIsMissingOrClosed) {
  const TemporaryFolder root;
  const DeviceKind& hip = device_kind("hip");
  const auto problem = [&] { return access_problem(hip, root.path()); };
  EXPECT_EQ(hip.presence(root.path()), Presence::None);
  root.write("sys/module/amdgpu/version", "");
  EXPECT_EQ(hip.presence(root.path()), Presence::Certain);
  EXPECT_TRUE(problem().starts_with("/dev/kfd is missing")) << problem();
  const std::filesystem::path kfd = root.write("dev/kfd", "");
  EXPECT_TRUE(problem().starts_with("/dev/dri/renderD* is missing")) << problem();
  const std::filesystem::path node = root.write("dev/dri/renderD128", "");
  EXPECT_EQ(problem(), "");
  EXPECT_EQ(hip.device_files(root.path()), (std::vector{kfd, node}));

  // Nothing is closed to root, so it asks as nobody.
  using std::filesystem::perms;
  permissions(root.path(), perms::all);
  permissions(kfd, perms::none);
  const uid_t user = ::geteuid();
  ASSERT_EQ(::seteuid(user == 0 ? 65534 : user), 0);
  const std::string closed = problem();
  ASSERT_EQ(::seteuid(user), 0);
  EXPECT_EQ(closed, "this user may not open /dev/kfd; run `sudo usermod -aG render,video $USER`, and log in again");
}

TEST(DevicePresence, ACardShowsWithoutItsDriverAndUnderWsl) {
  const DeviceKind& cuda = device_kind("cuda");
  const TemporaryFolder bare;
  bare.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n");
  bare.write("sys/bus/pci/devices/0000:01:00.0/class", "0x060400\n");  // A bridge.
  EXPECT_EQ(cuda.presence(bare.path()), Presence::None);
  bare.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n");
  EXPECT_EQ(cuda.presence(bare.path()), Presence::Certain);
  EXPECT_TRUE(access_problem(cuda, bare.path()).starts_with("/dev/nvidiactl is missing; install NVIDIA's driver"));

  const TemporaryFolder wsl;
  wsl.write("dev/dxg", "");
  EXPECT_EQ(cuda.presence(wsl.path()), Presence::Possible);
  wsl.write("usr/lib/wsl/lib/libcuda.so.1", "");
  EXPECT_EQ(cuda.presence(wsl.path()), Presence::Certain);
  EXPECT_EQ(device_kind("hip").presence(wsl.path()), Presence::Possible);
}

TEST(DevicePresence, AGpuThatCannotBeUsedStopsAutoUnlessItIsHidden) {
  if (std::ranges::any_of(device_kinds(), [](const DeviceKind& kind) {
        return kind.name != "cpu" && kind.presence() != Presence::None;
      }))
    GTEST_SKIP() << "this machine's own GPU would start";
  const auto device_on = [](const TemporaryFolder& root, const char* device = "auto") {
    return open_compute(
               {.device = device, .place = "run.yml"}, [](const std::string& /*notice*/) {}, root.path())
        .info.name;
  };
  for (const auto& [file, says] : {std::pair{"dev/nvidiactl", "run.yml: this machine has an NVIDIA GPU, but "},
                                   {"dev/kfd", "run.yml: this machine has an AMD GPU, but "}}) {
    const TemporaryFolder root;
    EXPECT_EQ(device_on(root), "cpu");
    root.write(file, "");
    EXPECT_TRUE(is_refused([&] { device_on(root); }, {says, "set `device: cpu`"}));
    EXPECT_EQ(device_on(root, "cpu"), "cpu");
    for (const char* nothing : {"", "-1"}) {
      ::setenv("CUDA_VISIBLE_DEVICES", nothing, 1);
      EXPECT_EQ(device_on(root), "cpu");
    }
    ::unsetenv("CUDA_VISIBLE_DEVICES");
  }
}

constexpr int64_t gib(double count) { return static_cast<int64_t>(count * (1 << 30)); }

/// The arena of a run on this GPU, in GiB.
double arena_on(const discovery::GpuFacts& gpu, const HostMemory& host, std::optional<int64_t> limit = {}) {
  Compute compute{.info = {.shares_host_memory = gpu.is_integrated}};
  discovery::set_memory(compute.info, gpu, host);
  const MemoryBudget budget = memory_budget(compute, limit, [](const std::string& /*notice*/) {}, host);
  return static_cast<double>(budget.limits().arena) / gib(1);
}

TEST(ReportedMachines, OtherProgramsOnACardDoNotCountAgainstTheLimit) {
  const HostMemory host{gib(64), gib(60)};
  EXPECT_EQ(arena_on({0, "H100", "sm_90", false, gib(80), gib(79.5)}, host, gib(16)), 15.375);
  const discovery::GpuFacts shared{0, "H100", "sm_90", false, gib(80), gib(30)};
  EXPECT_EQ(arena_on(shared, host, gib(16)), 15);
  EXPECT_EQ(arena_on(shared, host), 29.875);
}

TEST(ReportedMachines, DgxSparksPageCacheIsFree) {
  const discovery::GpuFacts spark{0, "GB10", "sm_121", true, gib(119.7), gib(41.5)};
  EXPECT_NEAR(arena_on(spark, {gib(119.7), gib(115.7)}), 119.7 * 0.8 * 0.92 - 1, 0.01);
  EXPECT_NEAR(arena_on(spark, {gib(119.7), gib(42)}), 41.875, 0.01);
}

TEST(ReportedMachines, StrixHaloHasNoMoreFreeThanItHas) {
  const discovery::GpuFacts halo{0, "Radeon 8060S", "gfx1151", true, gib(62.5), gib(120)};
  const HostMemory host{gib(125), gib(120)};
  EXPECT_EQ(arena_on(halo, host, gib(16)), 15);
  EXPECT_EQ(arena_on(halo, host, gib(100)), 61.5);
}

struct Capped final : ForwardingBackend {
  using ForwardingBackend::ForwardingBackend;
  DeviceInfo info() const override { return {.name = "capped", .total_memory = gib(8), .free_memory = gib(8)}; }
  void* allocate_pinned(int64_t bytes) override { return bytes <= cap ? allocate(1) : throw Error("out of memory"); }
  int64_t cap = gib(0.5);
};

TEST(ReportedMachines, APlanThatCannotBePinnedIsMadeAgain) {
  struct Tiny final : WeightSource {
    ModelSpec spec(DType dtype) const override { return tiny_model(TinyFamily::Gemma4, dtype, false); }
    void load_into(Trainer& /*trainer*/, int /*threads*/) override {}
  } source;
  ReferenceBackend host;
  auto owned = std::make_unique<Capped>(host);
  Capped& gpu = *owned;
  const Compute compute{
      .backend = std::make_shared<KernelSwitch>(std::move(owned)), .info = gpu.info(), .kind = &device_kind("hip")};
  const Workload workload{.longest_sample = 2048, .step_tokens = 2048};
  const int64_t least = choose_plan(gpu, source.spec(DType::F32), workload, {}).arena_bytes();
  const Needs needs{.longest_sample = 2048,
                    .step_tokens = 2048,
                    .trainer = {},
                    .budget = MemoryBudget{.limit = least, .pinnable = gib(19)}};
  std::string said;
  const auto plan = [&] {
    return plan_session(compute, source, needs, [&](const std::string& text) { said += text; }).memory;
  };
  EXPECT_GT(plan().host_bytes, 0);
  EXPECT_EQ(said, "");
  gpu.cap = 0;
  EXPECT_EQ(plan().host_bytes, 0);
  EXPECT_TRUE(said.starts_with("the driver cannot pin")) << said;
}

TEST(ReportedMachines, WslPinsOnlyHalfAGibibyte) {
  ReferenceBackend host;
  Capped wsl(host);
  EXPECT_EQ(pinnable_part(wsl, gib(0.25)), gib(0.25));
  EXPECT_GT(pinnable_part(wsl, gib(19)), gib(0.35));
  EXPECT_LT(pinnable_part(wsl, gib(19)), gib(0.5));
  wsl.cap = 0;
  EXPECT_EQ(pinnable_part(wsl, gib(19)), 0);
}

TEST(IntegratedGpu, CountsTheHostsMemoryOnceAndOffloadsNothing) {
  const auto limits_with = [](const std::string& words) {
    Compute compute{.backend = std::make_unique<KernelSwitch>(make_emulated("emulator", words))};
    compute.info = compute.backend->info();
    return memory_budget(compute, std::nullopt, [](const std::string& /*notice*/) {}).limits();
  };
  const MemoryLimits separate = limits_with("");
  EXPECT_GT(separate.arena, int64_t{900} << 30);
  EXPECT_GT(separate.host, 0);
  const MemoryLimits shared = limits_with("integrated");
  EXPECT_GT(shared.arena, 0);
  EXPECT_LT(shared.arena, host_memory().total / 10 * 8);
  EXPECT_EQ(shared.host, 0);
}

}  // namespace
}  // namespace burnish
