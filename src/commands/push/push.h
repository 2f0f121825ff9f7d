#pragma once

#include <functional>

#include "burnish/commands.h"
#include "session/run_ranks.h"

namespace burnish {

/// Calls `train`. If the config asks for an upload, the first rank checks its access before, and uploads a finished
/// result after.
TrainResult train_and_push(RunRanks& processes, const std::function<TrainResult()>& train);

}  // namespace burnish
