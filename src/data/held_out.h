// Evaluation data, which holds no sample that is also trained on.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "data/load.h"

namespace burnish {

/// Holds out the share `val_set_size` of the samples, rounded up, or that many if it is above 1. `seed` chooses them,
/// and without one they are the last. Both parts keep the source order. Refuses a size that leaves nothing to train on.
///
/// Samples that occur once are taken first. If they are too few, one that is repeated goes with all of its copies,
/// unless `may_repeat`, which treats every sample as unique.
DatasetSplit split_for_validation(Dataset samples, double val_set_size, std::optional<uint64_t> seed,
                                  bool may_repeat = false);

/// Drops each of the `test` samples that equals one of `training`, unless the config names the very same file for both.
/// Refuses test data of which nothing is left.
void drop_trained_samples(LoadedData& test, std::span<const DatasetOptions> test_datasets, const Dataset& training,
                          std::span<const DatasetOptions> datasets);

}  // namespace burnish
