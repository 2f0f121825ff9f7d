#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "core/image.h"

namespace burnish {

/// One source for images that each have their own.
class JoinedImages final : public ImageSource {
 public:
  /// Returns the image as this source knows it.
  PlacedImage add(SourcedImage image) {
    PlacedImage joined = image.placed;
    joined.entry = std::ssize(images_);
    images_.push_back(std::move(image));
    return joined;
  }

  RgbImage pixels(const PlacedImage& image) const override {
    const auto& [placed, source] = images_.at(image.entry);
    return source->pixels(placed);
  }

 private:
  std::vector<SourcedImage> images_;
};

}  // namespace burnish
