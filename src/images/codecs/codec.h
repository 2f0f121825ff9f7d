// The system's libraries for JPEG, PNG, WebP and EXIF live in a module that only an image loads.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "images/file_format.h"
#include "images/image_file.h"

namespace burnish {

struct ImageHeader {
  ImageSize size;       ///< As it is stored.
  int orientation = 1;  ///< EXIF's, from 1 to 8.
  int channels = 3;     ///< Bytes of a decoded pixel: red, green, blue, and alpha if the file can have it.
};

/// Each `name` starts the message of an InputError.
struct ImageCodec {
  ImageHeader (*read_header)(std::string_view bytes, std::string_view name);
  /// Writes the pixels as they are stored into `pixels`, which is zeroed and has the header's size and channels. If
  /// `pixels` is empty, it only checks that it could.
  void (*decode)(std::string_view bytes, std::string_view name, std::span<uint8_t> pixels);
};

/// For the module's users. Throws an Error with a remedy if it was not built or cannot be loaded.
const ImageCodec& load_codec(ImageFormat format);

}  // namespace burnish

/// The module's entry point.
extern "C" [[gnu::visibility("default")]] const burnish::ImageCodec* burnish_image_codec(burnish::ImageFormat format);
