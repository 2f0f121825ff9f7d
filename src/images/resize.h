#pragma once

#include <cstdint>

#include "core/image.h"
#include "images/image_file.h"

namespace burnish {

enum class Resampling : uint8_t { Bilinear, Bicubic, Lanczos };

/// Gives the bytes of Pillow's `Image.resize` for the width and then for the height, which is torchvision's order.
RgbImage resize(RgbImage image, ImageSize size, Resampling resampling);

/// The largest that keeps its shape within `size`, in the middle of a black image, as Pillow's `ImageOps.pad`.
RgbImage fit_within(RgbImage image, ImageSize size, Resampling resampling);

}  // namespace burnish
