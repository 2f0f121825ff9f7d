#include "ranks/launch.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "core/error.h"
#include "platform/child_process.h"
#include "support/testing.h"

namespace burnish {
namespace {

using Variables = std::map<std::string, std::string>;

std::optional<Launch> launch_in(const Variables& base, Variables changes = {}) {
  changes.insert(base.begin(), base.end());
  return find_launch(
      [&](const char* name) { return changes.contains(name) ? std::optional(changes.at(name)) : std::nullopt; });
}

Variables srun() {
  return {{"SLURM_PROCID", "5"},  {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_LOCALID", "1"},
          {"SLURM_JOB_ID", "77"}, {"SLURM_STEP_NUM_NODES", "2"}, {"SLURM_STEP_NODELIST", "gpu[07-09,12].a,other"}};
}

TEST(Launch, SrunsRanksMeetOnItsFirstNode) {
  const Launch launch = launch_in(srun()).value();
  EXPECT_EQ(std::tuple(launch.rank, launch.size, launch.local_rank), std::tuple(5, 8, 1));
  EXPECT_EQ(launch.address.host, "gpu07.a");
  EXPECT_NE(launch.address.port, launch_in(srun(), {{"SLURM_JOB_ID", "78"}})->address.port);
  EXPECT_EQ(launch_in(srun(), {{"SLURM_STEP_NODELIST", "a,b[1-2]"}})->address.host, "a");
  EXPECT_EQ(launch_in(srun(), {{"MASTER_ADDR", "fast"}, {"MASTER_PORT", "123"}})->address.text(), "fast:123");
  EXPECT_EQ(launch_in(srun(), {{"SLURM_STEP_NUM_NODES", "1"}})->address.port, 0);
}

TEST(Launch, ABatchScriptAndALoneTaskHaveNoLauncher) {
  EXPECT_FALSE(launch_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}));
  EXPECT_FALSE(launch_in(srun(), {{"SLURM_STEP_NUM_TASKS", "1"}}));
}

TEST(Launch, TheShellOfSrunPtyIsAloneButTheStepsThatItStartsAreNot) {
  Variables variables = srun();
  variables["SLURM_PROCID"] = "0";
  variables["SLURM_PTY_PORT"] = "4000";
  EXPECT_FALSE(launch_in(variables));
  EXPECT_TRUE(launch_in(variables, {{"SLURM_PROCID", "1"}}));

  variables["SLURM_TASK_PID"] = "70";
  const auto is_rank = [&](std::string task, const char* own_input = "/dev/pts/3") {
    const TemporaryFolder root;
    std::ranges::replace(task, ' ', '\0');
    root.write("proc/70/cmdline", task);
    create_directories(root.path() / "proc/self/fd");
    std::filesystem::create_symlink(own_input, root.path() / "proc/self/fd/0");
    const auto environment = [&](const char* name) {
      return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
    };
    return find_launch(environment, root.path()).has_value();
  };
  for (const char* shell : {"/usr/bin/bash", "zsh -l", ""}) EXPECT_FALSE(is_rank(shell)) << shell;
  EXPECT_FALSE(is_rank("bash", "/dev/null"));
  for (const char* task : {"burnish train run.yml", "/bin/bash ./job.sh", "bash -c true", "uv run burnish"})
    EXPECT_TRUE(is_rank(task)) << task;
  EXPECT_TRUE(is_rank("", "pipe:[9]"));
}

TEST(Launch, TasksThatSeeOnlyTheirOwnGpuAreToldHowToSeeAll) {
  const Launch launch = launch_in(srun()).value();
  EXPECT_NE(advice_to_connect(launch, 4, 1).find("`--gpus-per-node=4`"), std::string::npos);
  EXPECT_EQ(advice_to_connect(launch, 4, 4), "");
  EXPECT_EQ(advice_to_connect(own_launch(4), 4, 1), "");
}

TEST(Launch, SeveralProcessesOfAnUnknownLauncherAreRefused) {
  EXPECT_THROW(launch_in({{"PMI_RANK", "0"}, {"PMI_SIZE", "4"}}), InputError);
  EXPECT_THROW(launch_in({{"RANK", "1"}, {"WORLD_SIZE", "2"}}), InputError);
  EXPECT_FALSE(launch_in({{"RANK", "0"}, {"WORLD_SIZE", "1"}}));
  EXPECT_EQ(launch_in(srun(), {{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}})->launcher, "srun");
}

TEST(Launch, LoopbackUnderAnotherNameIsRecognised) {
  EXPECT_TRUE((SocketAddress{"0x7f000101", 1}).hides_loopback());  // It resolves to 127.0.1.1 without a name server.
  for (const char* host : {"127.0.0.1", "localhost", "192.0.2.1"})
    EXPECT_FALSE((SocketAddress{host, 1}).hides_loopback());
  EXPECT_TRUE(launch_in(srun())->spans_machines);
  EXPECT_FALSE(launch_in(srun(), {{"SLURM_STEP_NUM_NODES", "1"}})->spans_machines);
}

TEST(Launch, TorchrunWinsOverSrunAndKeepsItsOwnPort) {
  Variables variables = srun();
  variables.merge(Variables{{"RANK", "3"},
                            {"WORLD_SIZE", "4"},
                            {"LOCAL_RANK", "1"},
                            {"LOCAL_WORLD_SIZE", "2"},
                            {"MASTER_ADDR", "head"},
                            {"MASTER_PORT", "29500"},
                            {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
  EXPECT_EQ(launch_in(variables)->rank, 3);
  EXPECT_EQ(launch_in(variables)->address.text(), "head:29501");
  EXPECT_EQ(launch_in(variables, {{"BURNISH_PORT", "99"}})->address.text(), "head:99");
  EXPECT_EQ(launch_in(variables, {{"LOCAL_WORLD_SIZE", "4"}})->address.port, 0);
  for (const char* rank : {"4", "-1", "1x"}) EXPECT_THROW(launch_in(variables, {{"RANK", rank}}), InputError);
}

TEST(Launch, MpirunNeedsAnAddressOnlyBetweenMachines) {
  const Variables variables = {{"OMPI_COMM_WORLD_RANK", "1"},
                               {"OMPI_COMM_WORLD_SIZE", "2"},
                               {"OMPI_COMM_WORLD_LOCAL_RANK", "0"},
                               {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}};
  EXPECT_THROW(launch_in(variables), InputError);
  EXPECT_EQ(launch_in(variables, {{"MASTER_ADDR", "head"}})->address.host, "head");
  EXPECT_EQ(launch_in(variables, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}})->address.port, 0);
}

TEST(Launch, AnOwnLaunchTellsItsChildrenWhereToMeet) {
  const Launch first = own_launch(3);
  const Launch child = launch_in(srun(), variables_for(first, 2)).value();
  EXPECT_EQ(std::tuple(child.rank, child.size, child.local_rank, child.job), std::tuple(2, 3, 2, first.job));
  EXPECT_EQ(child.address.text(), first.address.text());
  EXPECT_NE(own_launch(3).address.text(), first.address.text());

  ChildProcess process("/bin/sh", {"sh", "-c", "exit $RANK"}, variables_for(first, 2));
  EXPECT_EQ(process.status(std::chrono::steady_clock::now() + std::chrono::seconds(30)), 2);
}

}  // namespace
}  // namespace burnish
