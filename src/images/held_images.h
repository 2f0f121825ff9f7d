#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/image.h"
#include "images/processor.h"

namespace burnish {

/// Images whose files' contents are in memory, as a prompt's are. Make it with std::make_shared, and add them all
/// before anything reads from it.
class HeldImages final : public ImageSource {
 public:
  explicit HeldImages(ImageProcessor processor) : processor_(std::move(processor)) {}

  /// Verifies the whole file, so that `pixels` cannot refuse it later. The result lacks only its position.
  PlacedImage add(std::string bytes, std::string name);

  RgbImage pixels(const PlacedImage& image) const override;

 private:
  struct File {
    std::string bytes;
    std::string name;
  };

  ImageProcessor processor_;
  std::vector<File> files_;
};

}  // namespace burnish
