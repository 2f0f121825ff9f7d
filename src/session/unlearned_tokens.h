#pragma once

#include "data/dataset.h"
#include "session/run_model.h"

namespace burnish {

/// Has the run train the rows of the tokens that the samples need and the base never learned, and says whether there
/// are any. Throws an InputError if it cannot train them.
bool train_unlearned_tokens(const Dataset& samples, RunModel& model, const RunConfig& config, const Notify& notify);

/// For a caller's own loop, whose tokens are known only once the adapter is made. `targets` are sorted.
void refuse_unlearned_targets(std::vector<int32_t> targets, RunModel& model, const RunConfig& config);

}  // namespace burnish
