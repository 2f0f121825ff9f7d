// optimizer.safetensors. The state passes through the host a few megabytes at a time, and takes no device memory.
#pragma once

#include <filesystem>

#include "io/saving.h"
#include "ops/backend.h"
#include "train/optimizer.h"

namespace burnish {

using OptimizerState = std::vector<Optimizer::StateTensor>;

void add_optimizer_state(FileSet& files, const OptimizerState& state, Backend& backend);

/// Throws an InputError unless the folder's file has these tensors.
void load_optimizer_state(const std::filesystem::path& folder, const OptimizerState& state, Backend& backend);

}  // namespace burnish
