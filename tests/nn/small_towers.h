// Small models that see images, with adapters on every projection of the decoder and of the tower. Their sizes suit the
// fast kernels, and a token stands for 2 x 2 patches.
#pragma once

#include "nn/small_model.h"

namespace burnish {

/// As Qwen3-VL: heads that must be padded, a stretched table of positions, a tap, and a decoder whose positions have
/// three axes.
ModelSpec qwen_like_model(DType dtype = DType::F32);

/// As Gemma 3: patches that are no whole number of chunks, no RoPE, pooling, a matrix with its inputs first, and a
/// decoder that sees an image both ways, through a window that is shorter than it.
ModelSpec siglip_like_model(DType dtype = DType::F32);

/// As Gemma 4: clamps, normed heads, a GLU, standardised results, and a decoder with per-layer embeddings.
ModelSpec gemma4_like_model(DType dtype = DType::F32);

/// The model without adapters on its tower.
ModelSpec with_frozen_tower(ModelSpec model);

/// An image of noise, which follows from the key.
inline PlacedImage noise_at(int64_t first, ImageGrid grid, uint64_t key) { return {{key, 0}, 0, first, grid}; }

/// Images of noise for one of these models.
OwnedImages images_for(const ModelSpec& model, std::vector<PlacedImage> images);

}  // namespace burnish
