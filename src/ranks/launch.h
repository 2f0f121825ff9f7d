// What a launcher tells each process that it starts.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "platform/socket.h"
#include "platform/system.h"

namespace burnish {

struct Launch {
  std::string launcher;  ///< "mpirun", "srun", "torchrun" or "burnish".
  int rank = 0;
  int size = 1;
  int local_rank = 0;     ///< Among those of its machine.
  std::string job;        ///< The same on all ranks, and unlike that of other jobs.
  SocketAddress address;  ///< Where rank 0 listens.
  bool spans_machines = false;
};

using Environment = std::function<std::optional<std::string>(const char*)>;

/// Nothing without a launcher, as srun's only task, or in the shell of `srun --pty`. Throws an InputError if the
/// variables make no sense, or are those of several processes under a launcher that Burnish does not know. /proc is
/// looked for under `root`.
std::optional<Launch> find_launch(const Environment& environment = environment_variable,
                                  const std::filesystem::path& root = "/");

/// What may help if the GPUs of this launch cannot connect, given how many ranks this machine has and how many GPUs
/// this rank sees. It may be empty.
std::string advice_to_connect(const Launch& launch, int ranks_on_machine, int visible_gpus);

/// Rank 0 of a new job on this machine.
Launch own_launch(int size);

/// The variables that make a process that rank of an own launch.
std::map<std::string, std::string> variables_for(const Launch& own, int rank);

}  // namespace burnish
