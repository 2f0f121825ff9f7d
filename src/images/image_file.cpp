#include "images/image_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "images/codecs/codec.h"
#include "images/file_format.h"
#include "platform/files.h"
#include "platform/shared_library.h"

namespace burnish {
namespace {

const ImageCodec& codec_for(std::string_view bytes, std::string_view name) {
  const std::optional<ImageFormat> format = image_format(bytes);
  if (!format) refuse_format(bytes, name);
  return load_codec(*format);
}

ImageHeader header_within_limits(std::string_view bytes, std::string_view name) {
  if (bytes.size() > kMaxImageBytes)
    refuse("{}: is larger than {} MiB; save a smaller copy of the image", name, kMaxImageBytes >> 20);
  const ImageHeader header = codec_for(bytes, name).read_header(bytes, name);
  const auto [height, width] = header.size;
  if (header.size.pixels() > kMaxImagePixels || std::max(height, width) > kMaxImageSide) {
    refuse("{}: has {} x {} pixels, and the most is {} in all and {} on a side; save a smaller copy of the image", name,
           width, height, kMaxImagePixels, kMaxImageSide);
  }
  return header;
}

bool is_transposed(const ImageHeader& header) { return header.orientation >= 5; }

ImageSize shown_size(const ImageHeader& header) {
  return is_transposed(header) ? ImageSize{header.size.width, header.size.height} : header.size;
}

std::vector<uint8_t> turned_upright(const std::vector<uint8_t>& stored, const ImageHeader& header) {
  const int orientation = header.orientation;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  // In stored pixels: where the shown image starts, and the steps to the right and down in it.
  const int64_t width = header.size.width;
  const int64_t corner = (from_bottom ? header.size.pixels() - width : 0) + (from_right ? width - 1 : 0);
  int64_t right = from_right ? -1 : 1;
  int64_t down = from_bottom ? -width : width;
  if (is_transposed(header)) std::swap(right, down);

  constexpr int64_t kStrip = 64;  // So many stored rows stay in the cache while their columns are read.
  const ImageSize size = shown_size(header);
  std::vector<uint8_t> shown(stored.size());
  for (int64_t left = 0; left < size.width; left += kStrip) {
    for (int64_t y = 0; y < size.height; ++y) {
      for (int64_t x = left; x < std::min<int64_t>(left + kStrip, size.width); ++x) {
        const uint8_t* from = &stored[(corner + y * down + x * right) * 3];
        uint8_t* to = &shown[(y * size.width + x) * 3];
        std::memcpy(to, from, 3);
      }
    }
  }
  return shown;
}

/// Keeps the colours that lie under transparent pixels, and blends nothing. So nothing would be left of a drawing that
/// is one colour in many strengths, and only its owner knows on what background it belongs.
void drop_alpha(std::vector<uint8_t>& pixels, std::string_view name) {
  const std::array first = {pixels[0], pixels[1], pixels[2], pixels[3]};
  bool colour_varies = false;
  bool alpha_varies = false;
  size_t size = 0;
  for (size_t at = 0; at < pixels.size(); at += 4) {
    alpha_varies |= pixels[at + 3] != first[3];
    for (size_t channel = 0; channel < 3; ++channel) {
      colour_varies |= pixels[at + channel] != first[channel];
      pixels[size++] = pixels[at + channel];
    }
  }
  pixels.resize(size);
  if (alpha_varies && !colour_varies) {
    refuse(
        "{}: is drawn only by its transparency, which models do not see, so it would be one flat colour; save it on "
        "a background",
        name);
  }
}

std::vector<uint8_t> stored_rgb(std::string_view bytes, std::string_view name, const ImageHeader& header) {
  std::vector<uint8_t> pixels(header.size.pixels() * header.channels);
  codec_for(bytes, name).decode(bytes, name, pixels);
  if (header.channels == 4) drop_alpha(pixels, name);
  return pixels;
}

}  // namespace

const ImageCodec& load_codec(ImageFormat format) {
  static const auto find_codec = [] {
    const std::filesystem::path module = module_path("codecs");
    if (!path_exists(module)) {
      fail(
          "this build of Burnish cannot read images, since it lacks {}; run scripts/install to get libjpeg, libpng, "
          "libwebp and libexif, and build again",
          module.filename().string());
    }
    try {
      return SharedLibrary(module).function<decltype(burnish_image_codec)>("burnish_image_codec");
    } catch (const Error& error) {
      fail("images cannot be read, because {}; install libjpeg, libpng, libwebp and libexif", error.what());
    }
  }();
  return *find_codec(format);
}

bool starts_like_image(std::string_view bytes) { return image_format(bytes).has_value(); }

ImageSize image_size(std::string_view bytes, std::string_view name) {
  return shown_size(header_within_limits(bytes, name));
}

ImageSize verify_image(std::string_view bytes, std::string_view name) {
  const ImageHeader header = header_within_limits(bytes, name);
  if (header.channels == 4) {
    stored_rgb(bytes, name, header);
  } else {
    codec_for(bytes, name).decode(bytes, name, {});
  }
  return shown_size(header);
}

RgbImage decode_image(std::string_view bytes, std::string_view name) {
  const ImageHeader header = header_within_limits(bytes, name);
  std::vector<uint8_t> rgb = stored_rgb(bytes, name, header);
  const auto [height, width] = shown_size(header);
  return {height, width, header.orientation == 1 ? std::move(rgb) : turned_upright(rgb, header)};
}

}  // namespace burnish
