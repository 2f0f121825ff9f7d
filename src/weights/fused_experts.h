#pragma once

#include "weights/base_weights.h"
#include "weights/model_files.h"

namespace burnish {

/// transformers joins the tensors of single experts as it loads them, but only inside an MLP's module. Elsewhere, as in
/// the FP8 releases of Gemma 4, it would leave the experts random. So there they become one tensor for each projection.
/// Throws an InputError if their types differ.
void fuse_loose_experts(const BaseWeights& base, const DecoderSpec& decoder, Shards& shards);

}  // namespace burnish
