#include "images/held_images.h"

namespace burnish {

PlacedImage HeldImages::add(std::string bytes, std::string name) {
  const PlacedImage image{.key = processor_.key(bytes),
                          .entry = std::ssize(files_),
                          .grid = processor_.grid(verify_image(bytes, name), name)};
  files_.push_back({std::move(bytes), std::move(name)});
  return image;
}

RgbImage HeldImages::pixels(const PlacedImage& image) const {
  const File& file = files_.at(static_cast<size_t>(image.entry));
  return processor_.pixels(file.bytes, file.name);
}

}  // namespace burnish
