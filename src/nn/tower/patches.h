// The tower's input has a row for each patch. They lie token by token, and row by row within a token. Nothing in a
// tower depends on that order but Pool and Join, which so find a token's patches together.
#pragma once

#include <cstddef>
#include <vector>

#include "core/image.h"
#include "nn/tower_spec.h"

namespace burnish {

struct PatchPlace {
  int32_t row = 0;
  int32_t column = 0;
};

/// In the order of the input's rows.
std::vector<PatchPlace> patch_places(const PatchSpec& spec, ImageGrid grid);

/// A patch's values, and after them the zeros that make its row a whole number of a GPU's chunks.
int64_t padded_patch_values(const PatchSpec& spec);

/// [patches, padded_patch_values], contiguous. The image must fill the grid.
std::vector<std::byte> cut_into_patches(const PatchSpec& spec, ImageGrid grid, const RgbImage& image, DType dtype);

}  // namespace burnish
