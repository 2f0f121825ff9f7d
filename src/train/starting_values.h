#pragma once

#include "nn/parameters.h"
#include "ops/device.h"

namespace burnish {

/// As in PEFT: A uniform within 1 / sqrt(inputs), and B zero.
void start_adapters(Device& device, const Parameters& parameters, uint64_t seed);

/// Fills the model's own parameters like a new model's: gains of one, and other values with about this deviation.
void fill_with_random_weights(Device& device, const ModelSpec& model, const Parameters& parameters, uint64_t seed,
                              float deviation = 0.02F);

}  // namespace burnish
