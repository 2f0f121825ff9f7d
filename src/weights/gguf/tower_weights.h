// The tensors of a projector file, under llama.cpp's names and in its layouts.
#pragma once

#include "weights/base_weights.h"
#include "weights/gguf/projector.h"

namespace burnish::gguf {

/// `weights` must hold the tower, and outlive the file. The matrices of linear modules are in bf16, since a tower is
/// small and suffers more from rounding than a decoder. All else is in fp32.
void add_tower_weights(const ProjectorType& type, const TowerSpec& tower, const BaseWeights& weights, int threads,
                       File& file);

}  // namespace burnish::gguf
