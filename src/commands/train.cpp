#include "burnish/commands.h"
#include "commands/push/push.h"
#include "run/training_run.h"

namespace burnish {

TrainResult train(const ConfigSource& source, Observer& observer) {
  RunRanks processes(source, observer, RunRanks::Starts::Nothing);
  return train_and_push(processes, [&] { return train_with(processes); });
}

TrainResult train_on_all_devices(const ConfigSource& source, Observer& observer) {
  RunRanks processes(source, observer, RunRanks::Starts::ThisProgram);
  return train_and_push(processes, [&] { return train_with(processes); });
}

}  // namespace burnish
