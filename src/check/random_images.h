#pragma once

#include "core/image.h"
#include "core/random.h"

namespace burnish {

/// Pictures of noise, each of which follows from its key.
class RandomImages final : public ImageSource {
 public:
  /// As PatchSpec::token_side.
  explicit RandomImages(int64_t token_side) : side_(static_cast<int32_t>(token_side)) {}

  RgbImage pixels(const PlacedImage& placed) const override {
    RgbImage image{placed.grid.rows * side_, placed.grid.columns * side_};
    image.bytes.resize(size_t{3} * image.height * image.width);
    for (size_t i = 0; i < image.bytes.size(); ++i)
      image.bytes[i] = static_cast<uint8_t>(random_bits(placed.key[0], i));
    return image;
  }

 private:
  int32_t side_;
};

}  // namespace burnish
