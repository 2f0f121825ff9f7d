#include "images/codecs/common.h"

#include "core/error.h"

namespace burnish {

void refuse_cut_short(std::string_view name, std::string_view format) {
  refuse("{}: this {} file is cut short; copy or download it again", name, format);
}

void refuse_damaged(std::string_view name, std::string_view format, std::string_view reason) {
  refuse("{}: this {} file is damaged or of a rare kind ({}); replace it, or save it again from an image editor", name,
         format, reason);
}

}  // namespace burnish

const burnish::ImageCodec* burnish_image_codec(burnish::ImageFormat format) {
  switch (format) {
    case burnish::ImageFormat::Jpeg:
      return &burnish::kJpegCodec;
    case burnish::ImageFormat::Png:
      return &burnish::kPngCodec;
    case burnish::ImageFormat::Webp:
      return &burnish::kWebpCodec;
  }
  return nullptr;
}
