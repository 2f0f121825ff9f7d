// What the module's codecs share.
#pragma once

#include <csetjmp>
#include <string_view>

#include "images/codecs/codec.h"

namespace burnish {

extern const ImageCodec kJpegCodec;
extern const ImageCodec kPngCodec;
extern const ImageCodec kWebpCodec;

/// Each call has a Reader of its own.
template <typename Reader>
constexpr ImageCodec kCodecOf{
    .read_header = [](std::string_view bytes, std::string_view name) { return Reader(bytes, name).read_header(); },
    .decode = [](std::string_view bytes, std::string_view name,
                 std::span<uint8_t> pixels) { Reader(bytes, name).decode(pixels); }};

[[noreturn]] void refuse_cut_short(std::string_view name, std::string_view format);
[[noreturn]] void refuse_damaged(std::string_view name, std::string_view format, std::string_view reason);

/// From the EXIF block or else the XMP packet, as in Pillow. Either may be empty, and one that makes no sense counts as
/// that.
int orientation_in(std::string_view exif, std::string_view xmp);

/// libjpeg and libpng report a fault by a longjmp, which must skip no destructor. So `calls` creates no object that has
/// one. Returns false if it ended in a jump to `target`.
template <typename Calls>
bool ends_without_jump(std::jmp_buf& target, const Calls& calls) {
  if (setjmp(target) != 0) return false;  // NOLINT(modernize-avoid-setjmp-longjmp)
  calls();
  return true;
}

[[noreturn]] inline void jump_to(std::jmp_buf& target) {
  std::longjmp(target, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
}

}  // namespace burnish
