// An image as the model meets it: a grid of placeholder tokens in a text, whose pixels are fetched when they are
// needed.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace burnish {

/// Row by row, with a byte each for red, green and blue.
struct RgbImage {
  int32_t height = 0;
  int32_t width = 0;
  std::vector<uint8_t> bytes;
};

/// An image's size in tokens.
struct ImageGrid {
  int32_t rows = 0;
  int32_t columns = 0;

  int64_t tokens() const { return int64_t{rows} * columns; }
  bool operator==(const ImageGrid&) const = default;
};

/// A hash of all that decides an image's pixels. Images with equal keys are taken as equal without reading them.
using ImageKey = std::array<uint64_t, 2>;

/// Sample files store it as it is.
struct PlacedImage {
  ImageKey key{};
  int64_t entry = 0;  ///< Which of its source's images it is.
  int64_t first = 0;  ///< The position of its first placeholder. The others follow at once.
  ImageGrid grid;

  int64_t end() const { return first + grid.tokens(); }
};

/// Whoever reads ahead keeps a source alive, so it must be owned by a shared pointer.
class ImageSource : public std::enable_shared_from_this<ImageSource> {
 public:
  virtual ~ImageSource() = default;

  /// Decoded, and resized to fill its grid. Threads may call it at once. It throws an InputError that names the image.
  virtual RgbImage pixels(const PlacedImage& image) const = 0;
};

/// A view of a text's images, in the order of their positions.
struct Images {
  std::span<const PlacedImage> all{};
  const ImageSource* source = nullptr;

  bool empty() const { return all.empty(); }

  /// Those that lie wholly within the text's first so many tokens.
  Images within(int64_t length) const {
    Images some = *this;
    while (!some.empty() && some.all.back().end() > length) some.all = some.all.first(some.all.size() - 1);
    return some;
  }

  /// The greatest length up to this one at which the text can be cut without cutting an image.
  int64_t cut_at_most(int64_t length) const {
    for (const PlacedImage& image : all) {
      if (image.first < length && length < image.end()) return image.first;
    }
    return length;
  }
};

/// One image, and where its pixels come from.
struct SourcedImage {
  PlacedImage placed;
  std::shared_ptr<const ImageSource> source;
};

/// Images, with what they point to.
struct OwnedImages {
  std::vector<PlacedImage> all{};
  std::shared_ptr<const ImageSource> source{};

  Images view() const { return {all, source.get()}; }
};

}  // namespace burnish
