// optimizer.safetensors. The state passes through the host a few megabytes at a time, and takes no device memory.
// The file is the same for any number of ranks: the first writes it, and each reads its own share.
#pragma once

#include <filesystem>

#include "ops/backend.h"
#include "platform/saving.h"
#include "ranks/ranks.h"
#include "train/optimizer.h"

namespace burnish {

using OptimizerState = std::vector<Optimizer::StateTensor>;

/// On the first rank, while the others are in `hand_over_optimizer_state`.
void add_optimizer_state(FileSet& files, const OptimizerState& state, Backend& backend, Ranks& ranks);

/// Sends whatever the first rank asks for, until that exchanges an empty note.
void hand_over_optimizer_state(const OptimizerState& state, Backend& backend, Ranks& ranks);

/// Throws an InputError unless the folder's file has these tensors.
void load_optimizer_state(const std::filesystem::path& folder, const OptimizerState& state, Backend& backend);

}  // namespace burnish
