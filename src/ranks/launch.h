// What a launcher tells each process that it starts.
#pragma once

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

/// Nothing without a launcher, or as srun's only task. Throws an InputError if the variables make no sense, or
/// are those of several processes under a launcher that Burnish does not know.
std::optional<Launch> find_launch(const Environment& environment = environment_variable);

/// Rank 0 of a new job on this machine.
Launch own_launch(int size);

/// The variables that make a process that rank of an own launch.
std::map<std::string, std::string> variables_for(const Launch& own, int rank);

}  // namespace burnish
