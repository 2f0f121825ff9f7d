// Vision towers on which the reference is quick.
#pragma once

#include "nn/spec.h"

namespace burnish {

/// Replaces the model's tower by one that runs the same kernels: it has the first block of each kind, with at most two
/// key heads of the real size, and the decoder's width. It takes images of up to `longest_side` tokens on a side.
void shrink_tower(ModelSpec& model, int64_t longest_side);

/// Gives the model a tower of one layer, which runs each of a tower's ops. Its heads have 72 values, and in the decoder
/// an image's tokens see all of it. If the model has adapters, so do the tower's projections.
ModelSpec with_tiny_tower(ModelSpec model);

}  // namespace burnish
