// The content of a JPEG, PNG or WebP file, which is known by its first bytes. Threads may call all of this at once.
// Each `name` starts the message of an InputError, which gives the cause and a remedy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/image.h"

namespace burnish {

inline constexpr size_t kMaxImageBytes = size_t{64} << 20;
/// It admits the photos of a camera of 108 megapixels.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
inline constexpr int32_t kMaxImageSide = 65535;

/// In pixels.
struct ImageSize {
  int32_t height = 0;
  int32_t width = 0;

  int64_t pixels() const { return int64_t{height} * width; }
  bool operator==(const ImageSize&) const = default;
};

/// Whether the bytes start as a file of one of the three formats does. It loads no library.
bool starts_like_image(std::string_view bytes);

/// From the headers alone, and as the image is shown: after its EXIF orientation.
ImageSize image_size(std::string_view bytes, std::string_view name);

/// The same, but it reads the whole file and refuses whatever decode_image would. It keeps no pixels, and makes as few
/// as the format allows.
ImageSize verify_image(std::string_view bytes, std::string_view name);

/// Upright, and with its alpha dropped, as in transformers.
RgbImage decode_image(std::string_view bytes, std::string_view name);

}  // namespace burnish
