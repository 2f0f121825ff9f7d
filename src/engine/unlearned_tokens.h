#pragma once

#include "data/dataset.h"
#include "engine/run_model.h"

namespace burnish {

/// Has the run train the rows of the tokens that the samples need and the base never learned, and says whether there
/// are any. Throws an InputError if it cannot train them. Without `seeks_twins`, only all-zero rows count.
bool train_unlearned_tokens(const Dataset& samples, RunModel& model, bool seeks_twins, const Notify& notify);

}  // namespace burnish
