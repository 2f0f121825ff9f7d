#pragma once

#include <optional>
#include <string>

#include "images/resize.h"

namespace burnish {

/// What a user may change in how a model's images are prepared.
struct ImageOptions {
  /// Axolotl's `processor_kwargs` as a JSON object, such as {"max_pixels": 262144}, or empty. They replace the settings
  /// of the same names in the model's files.
  std::string processor_kwargs{};
  /// Axolotl's `image_size`: each image is brought to it before the model's own resize.
  std::optional<ImageSize> size{};
  bool keeps_shape = false;                      ///< It is fitted into black, as for one number, and not stretched.
  Resampling resampling = Resampling::Bilinear;  ///< Of that first step.

  bool operator==(const ImageOptions&) const = default;
};

}  // namespace burnish
