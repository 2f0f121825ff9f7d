// Where the ranks meet. The socket carries ids, turns, heartbeats and errors, and no tensors.
//
// On one machine it is a local socket for this user alone, and NCCL stays on loopback unless NCCL_SOCKET_IFNAME is set.
// Under mpirun, a MASTER_ADDR wins all the same. On several it is MASTER_ADDR, which under srun is by default the
// step's first node. A name that rank 0's machine takes for loopback, as Debian does its own, is refused.
#include "ranks/launch.h"

#include <charconv>
#include <fstream>
#include <random>

#include "core/error.h"
#include "platform/hash.h"

namespace burnish {
namespace {

constexpr int kMostRanks = 1 << 16;
constexpr int kMostPort = 65535;

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  bool has(const char* name) const { return environment_(name).has_value(); }
  std::string text(const char* name) const { return environment_(name).value_or(""); }

  int number(const char* name, int least, int most) const {
    const std::string value = text(name);
    int result = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), result);
    if (error == std::errc() && end == value.data() + value.size() && result >= least && result <= most) return result;
    refuse("the environment variable {} must be a whole number from {} to {}, but is `{}`", name, least, most, value);
  }

  Launch place(const char* launcher, const char* rank, const char* size, const char* local_rank) const {
    const int count = number(size, 1, kMostRanks);
    return {launcher, number(rank, 0, count - 1), count, number(local_rank, 0, count - 1)};
  }

 private:
  const Environment& environment_;
};

SocketAddress local_address(const std::string& job) { return {"burnish-" + hash_of(job)}; }

/// "gpu[07-09,12],other" gives "gpu07".
std::string first_of_host_list(const std::string& list) {
  std::string host;
  for (size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] == '[') {
      host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
      i = std::min(list.find(']', i), list.size());
    } else {
      host += list[i];
    }
  }
  return host;
}

/// Unless a variable gives the port, it follows from the job, and lies below those that Linux hands out by itself.
SocketAddress network_address(const Variables& variables, const std::string& job, const std::string& first_host) {
  const std::string host = variables.has("MASTER_ADDR") ? variables.text("MASTER_ADDR") : first_host;
  if (host.empty()) {
    refuse(
        "the ranks are on several machines, but MASTER_ADDR is not set; set it to the address of rank 0's machine, as "
        "in `mpirun -x MASTER_ADDR=node1`");
  }
  if (variables.has("BURNISH_PORT")) return {host, variables.number("BURNISH_PORT", 1, kMostPort)};
  if (!variables.has("MASTER_PORT")) return {host, 20000 + std::stoi(hash_of(job).substr(0, 6), nullptr, 16) % 9000};
  const int taken = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;  // By torchrun's own store.
  return {host, variables.number("MASTER_PORT", 1, kMostPort - taken) + taken};
}

Launch under_torchrun(const Variables& variables) {
  const bool is_own = variables.has("BURNISH_JOB");
  Launch launch = variables.place(is_own ? "burnish" : "torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK");
  launch.job = is_own ? variables.text("BURNISH_JOB")
                      : variables.text("TORCHELASTIC_RUN_ID") + ":" + variables.text("MASTER_PORT");
  launch.spans_machines = launch.size > 1 && variables.text("LOCAL_WORLD_SIZE") != variables.text("WORLD_SIZE");
  launch.address = launch.spans_machines ? network_address(variables, launch.job, "") : local_address(launch.job);
  return launch;
}

Launch under_mpirun(const Variables& variables) {
  Launch launch =
      variables.place("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK");
  // Open MPI 4 numbers jobs in 16 bits, but gives each a random key.
  launch.job = variables.text("PMIX_NAMESPACE") + ":" + variables.text("OMPI_MCA_orte_precondition_transports");
  launch.spans_machines = variables.text("OMPI_COMM_WORLD_LOCAL_SIZE") != variables.text("OMPI_COMM_WORLD_SIZE");
  const bool is_local = !launch.spans_machines && !variables.has("MASTER_ADDR");
  launch.address = is_local ? local_address(launch.job) : network_address(variables, launch.job, "");
  return launch;
}

Launch under_srun(const Variables& variables) {
  Launch launch = variables.place("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
  launch.job = variables.text("SLURM_JOB_ID") + "." + variables.text("SLURM_STEP_ID");
  launch.spans_machines = variables.text("SLURM_STEP_NUM_NODES") != "1";
  launch.address = launch.spans_machines ? network_address(variables, launch.job,
                                                           first_of_host_list(variables.text("SLURM_STEP_NODELIST")))
                                         : local_address(launch.job);
  return launch;
}

/// Whether a process is a shell with no script and no `-c`. Nothing if it cannot be seen.
std::optional<bool> is_interactive_shell(const std::filesystem::path& process) {
  std::ifstream words(process / "cmdline");
  std::string word;
  if (!std::getline(words, word, '\0')) return std::nullopt;
  if (!word.ends_with("sh")) return false;
  while (std::getline(words, word, '\0')) {
    if (!word.starts_with('-')) return false;
  }
  return true;
}

/// `srun -n 4 --pty bash` gives one task a terminal, and what is typed there has no other ranks to wait for. A script
/// in its place runs four times, and so do steps that are started from that shell, which inherit SLURM_PTY_PORT.
bool is_in_slurm_shell(const Variables& variables, const std::filesystem::path& root) {
  if (!variables.has("SLURM_PTY_PORT") || variables.text("SLURM_PROCID") != "0") return false;
  if (!variables.has("SLURM_TASK_PID")) return true;
  std::error_code unknown;  // A container may hide the task, but only that of the shell has a terminal.
  const bool has_terminal = read_symlink(root / "proc/self/fd/0", unknown).string().starts_with("/dev/pts/");
  return is_interactive_shell(root / "proc" / variables.text("SLURM_TASK_PID")).value_or(has_terminal);
}

/// Each of its processes would train alone, on the same data and into the same folder.
void refuse_other_launcher(const Variables& variables) {
  for (const auto& [rank, size] :
       {std::pair{"PMI_RANK", "PMI_SIZE"}, {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"}, {"RANK", "WORLD_SIZE"}}) {
    if (!variables.has(rank) || !variables.has(size) || variables.text(size) == "1") continue;
    refuse(
        "{0} is {1}, so this is one of several processes, but Burnish does not know their launcher; use torchrun, srun "
        "or Open MPI's mpirun, or unset {0} to train alone",
        size, variables.text(size));
  }
}

}  // namespace

/// The innermost launcher counts: srun may start mpirun's daemons, and either may start torchrun. A batch script has
/// SLURM_PROCID too, but no step.
std::optional<Launch> find_launch(const Environment& environment, const std::filesystem::path& root) {
  const Variables variables(environment);
  if (variables.has("RANK") && variables.has("WORLD_SIZE") && variables.has("LOCAL_RANK"))
    return under_torchrun(variables);
  if (variables.has("OMPI_COMM_WORLD_SIZE")) return under_mpirun(variables);
  if (is_in_slurm_shell(variables, root)) return std::nullopt;
  if (variables.has("SLURM_STEP_NUM_TASKS") && variables.text("SLURM_STEP_NUM_TASKS") != "1")
    return under_srun(variables);
  refuse_other_launcher(variables);
  return std::nullopt;
}

// NCCL reaches a peer through its device file, which Slurm's control groups close to the other tasks.
std::string advice_to_connect(const Launch& launch, int ranks_on_machine, int visible_gpus) {
  if (launch.launcher != "srun" || visible_gpus >= ranks_on_machine) return {};
  return fmt::format(
      "each of this machine's {0} ranks must see all {0} GPUs, but this one sees {1}, so give srun "
      "`--gpus-per-node={0}` in place of `--gpus-per-task` or `--gpu-bind`",
      ranks_on_machine, visible_gpus);
}

Launch own_launch(int size) {
  std::random_device random;
  const std::string job = fmt::format("{:08x}{:08x}", random(), random());
  return {.launcher = "burnish", .size = size, .job = job, .address = local_address(job)};
}

std::map<std::string, std::string> variables_for(const Launch& own, int rank) {
  return {{"BURNISH_JOB", own.job},
          {"RANK", std::to_string(rank)},
          {"LOCAL_RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(own.size)},
          {"LOCAL_WORLD_SIZE", std::to_string(own.size)}};
}

}  // namespace burnish
