// What a file is, by its first bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace burnish {

enum class ImageFormat : uint8_t { Jpeg, Png, Webp };

std::optional<ImageFormat> image_format(std::string_view bytes);

/// Such as "a GIF image", for a well-known format that Burnish does not decode. Otherwise it is empty.
std::string_view other_image_format(std::string_view bytes);

/// For bytes without an ImageFormat: says what they are instead, and what to do.
[[noreturn]] void refuse_format(std::string_view bytes, std::string_view name);

}  // namespace burnish
