#include <algorithm>
#include <string>

#include <zlib.h>

#include "fuzz/targets.h"
#include "images/image_file.h"
#include "images/resize.h"

namespace burnish {
namespace {

/// A mutation never gets a PNG's checksums right, so they are supplied.
std::string with_checksums(std::string_view input) {
  std::string file(input);
  if (!file.starts_with("\x89PNG")) return file;
  auto* bytes = reinterpret_cast<uint8_t*>(file.data());
  for (size_t at = 8; at + 12 <= file.size();) {
    size_t length = 0;
    for (size_t i = 0; i < 4; ++i) length = (length << 8) | bytes[at + i];
    if (length > file.size() - at - 12) break;
    const uLong sum = crc32_z(0, bytes + at + 4, length + 4);
    at += length + 12;
    for (size_t i = 0; i < 4; ++i) bytes[at - 1 - i] = static_cast<uint8_t>(sum >> (8 * i));
  }
  return file;
}

}  // namespace

bool fuzz_image(std::string_view input) {
  constexpr int64_t kMostPixels = 1 << 18;  // More would only take longer.
  const std::string file = with_checksums(input);
  ImageSize size;
  if (!is_accepted("input", [&] { size = image_size(file, "input"); })) return false;
  require(std::min(size.height, size.width) > 0 && size.pixels() <= kMaxImagePixels, "a size is within the limits");
  if (size.pixels() > kMostPixels) return false;

  RgbImage image;
  const bool is_decoded = is_accepted("input", [&] { image = decode_image(file, "input"); });
  const bool is_verified = is_accepted("input", [&] { require(verify_image(file, "input") == size, "one size"); });
  require(is_verified == is_decoded, "verifying refuses just what decoding does");
  if (!is_decoded) return false;
  require(ImageSize{image.height, image.width} == size && std::ssize(image.bytes) == size.pixels() * 3,
          "an image has the size that its header gave");
  require(fit_within(std::move(image), {17, 19}, Resampling::Lanczos).bytes.size() == 17 * 19 * 3, "it can be resized");
  return true;
}

}  // namespace burnish
