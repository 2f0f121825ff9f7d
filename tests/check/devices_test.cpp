#include <unistd.h>

#include "nn/small_model.h"
#include "platform/system.h"
#include "session/memory.h"
#include "session/modules.h"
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
