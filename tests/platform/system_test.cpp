#include "platform/system.h"

#include <cstdlib>

#include "core/error.h"
#include "platform/files.h"
#include "platform/shared_library.h"
#include "support/testing.h"

namespace burnish {
namespace {

TEST(System, AnEmptyVariableIsUnset) {
  ::setenv("BURNISH_TEST_VARIABLE", "value", 1);
  EXPECT_EQ(environment_variable("BURNISH_TEST_VARIABLE"), "value");
  ::setenv("BURNISH_TEST_VARIABLE", "", 1);
  EXPECT_EQ(environment_variable("BURNISH_TEST_VARIABLE"), std::nullopt);
}

TEST(System, DescribesThisProcess) {
  EXPECT_TRUE(path_exists(program_folder() / "io_tests"));
  EXPECT_GT(peak_resident_bytes(), 1 << 20);
  EXPECT_GE(host_memory().total, host_memory().available);
  EXPECT_GE(usable_cpu_count(), 1);
}

class ControlGroups : public testing::Test {
 protected:
  ControlGroups() { root.write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 500 kB\n"); }
  TemporaryFolder root;
};

TEST_F(ControlGroups, NoneLeavesTheMachinesMemory) {
  EXPECT_EQ(host_memory(root.path()).total, 1024000);
  EXPECT_EQ(host_memory(root.path()).available, 512000);
}

TEST_F(ControlGroups, Version2LimitsComeFromAnyGroupAbove) {
  root.write("proc/self/cgroup", "0::/jobs/ours\n");
  root.write("sys/fs/cgroup/jobs/ours/memory.max", "max\n");
  root.write("sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/jobs/memory.max", "9000\n");
  root.write("sys/fs/cgroup/jobs/memory.current", "8000\n");
  root.write("sys/fs/cgroup/jobs/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  root.write("sys/fs/cgroup/jobs/cpu.max", "50000 100000\n");
  EXPECT_EQ(host_memory(root.path()).total, 9000);
  EXPECT_EQ(host_memory(root.path()).available, 4000);
  EXPECT_EQ(usable_cpu_count(root.path()), 1);
}

TEST_F(ControlGroups, Version1InAContainerIsMountedAtItsOwnGroup) {
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(host_memory(root.path()).available, 7000);
  EXPECT_EQ(usable_cpu_count(root.path()), 1);
}

TEST(SharedLibrary, FindsFunctionsAndQuotesTheLoader) {
  const SharedLibrary maths("libm.so.6");
  EXPECT_EQ(maths.function<double(double)>("floor")(2.5), 2.0);
  EXPECT_THROW(maths.function<void()>("no_such_function"), Error);
  try {
    const SharedLibrary missing(module_path("missing"));
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("lib/libburnish_missing.so: cannot open"), std::string::npos);
  }
}

}  // namespace
}  // namespace burnish
