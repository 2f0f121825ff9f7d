#include <memory>
#include <new>
#include <optional>
#include <string>

#include <libexif/exif-data.h>

#include "images/codecs/common.h"

namespace burnish {
namespace {

std::optional<int64_t> orientation_in_exif(std::string_view exif) {
  constexpr std::string_view kStart("Exif\0\0", 6);  // libexif needs it, and PNG and WebP leave it out.
  constexpr size_t kLongestBlock = 1 << 16;          // libexif reads no further.
  while (exif.starts_with(kStart)) exif.remove_prefix(kStart.size());
  if (exif.empty()) return std::nullopt;
  const std::string block = std::string(kStart).append(exif.substr(0, kLongestBlock));

  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), &exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // It would add and change entries.
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) return exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return exif_get_long(entry->data, order);
  return std::nullopt;
}

/// It is an attribute or an element.
std::optional<int64_t> orientation_in_xmp(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size()) return xmp[at + start.size()] - '0';
  }
  return std::nullopt;
}

}  // namespace

int orientation_in(std::string_view exif, std::string_view xmp) {
  std::optional<int64_t> value = orientation_in_exif(exif);
  if (!value) value = orientation_in_xmp(xmp);
  return value && *value >= 1 && *value <= 8 ? static_cast<int>(*value) : 1;
}

}  // namespace burnish
