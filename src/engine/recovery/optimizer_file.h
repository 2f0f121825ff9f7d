// optimizer.safetensors. The state passes through the host a few megabytes at a time, and takes no device memory.
#pragma once

#include <filesystem>

#include "io/saving.h"
#include "ops/backend.h"
#include "train/optimizer.h"

namespace burnish {

void add_optimizer_state(FileSet& files, const Optimizer& optimizer, Backend& backend);

/// Throws an InputError unless the folder's file has this optimizer's tensors.
void load_optimizer_state(const std::filesystem::path& folder, const Optimizer& optimizer, Backend& backend);

}  // namespace burnish
