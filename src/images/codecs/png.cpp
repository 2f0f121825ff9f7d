#include <array>
#include <charconv>
#include <new>
#include <optional>
#include <string>

#include <png.h>
#include <zlib.h>

#include "images/codecs/common.h"

namespace burnish {
namespace {

/// What follows the first so many separators.
std::string_view after(std::string_view text, char separator, int count) {
  for (; count > 0; --count) {
    const size_t at = text.find(separator);
    text.remove_prefix(at == std::string_view::npos ? text.size() : at + 1);
  }
  return text;
}

/// As much as is sound of its first MiB.
std::string inflated(std::string_view packed) {
  std::string text(size_t{1} << 20, '\0');
  uLongf size = text.size();
  uncompress(reinterpret_cast<Bytef*>(text.data()), &size, reinterpret_cast<const Bytef*>(packed.data()),
             packed.size());
  text.resize(size);
  return text;
}

/// Of a chunk of one of the three types for text.
std::string text_of(std::string_view type, std::string_view chunk) {
  const std::string_view rest = after(chunk, '\0', 1);
  if (type == "tEXt") return std::string(rest);
  if (rest.size() < 2) return {};
  if (type == "zTXt") return inflated(rest.substr(1));
  const std::string_view text = after(rest.substr(2), '\0', 2);  // Past its language and its translated keyword.
  return rest[0] != 0 ? inflated(text) : std::string(text);
}

/// ImageMagick and GIMP store EXIF as text: three lines of heading, and then lines of hexadecimal digits.
std::string raw_profile(std::string_view text) {
  std::string digits(after(text, '\n', 3));
  std::erase(digits, '\n');
  std::string bytes;
  for (size_t at = 0; at + 2 <= digits.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(digits.data() + at, digits.data() + at + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// Its chunk may follow the pixels, where libpng would only come after decoding them.
int orientation_of(std::string_view bytes, std::string_view name) {
  constexpr size_t kSignature = 8;
  constexpr size_t kFrame = 12;  // A chunk's length, type and checksum.
  constexpr std::string_view kProfileKey("Raw profile type exif\0", 22);
  constexpr std::string_view kXmpKey("XML:com.adobe.xmp\0", 18);
  std::string_view exif;
  std::optional<std::string> profile;
  std::optional<std::string> xmp;
  for (bytes.remove_prefix(kSignature); bytes.size() >= kFrame;) {
    const size_t length = png_get_uint_32(reinterpret_cast<png_const_bytep>(bytes.data()));
    if (length > bytes.size() - kFrame) break;
    const std::string_view type = bytes.substr(4, 4);
    const std::string_view chunk = bytes.substr(8, length);
    if (type == "IEND") return orientation_in(exif.empty() && profile ? *profile : exif, xmp.value_or(""));
    if (type == "eXIf") exif = chunk;
    if (type == "tEXt" || type == "zTXt" || type == "iTXt") {
      if (!profile && chunk.starts_with(kProfileKey)) profile = raw_profile(text_of(type, chunk));
      if (!xmp && chunk.starts_with(kXmpKey)) xmp = text_of(type, chunk);
    }
    bytes.remove_prefix(kFrame + length);
  }
  refuse_cut_short(name, "PNG");
}

class PngReader {
 public:
  PngReader(std::string_view bytes, std::string_view name) : unread_(bytes), name_(name) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  ImageHeader read_header() {
    const std::string_view bytes = unread_;
    ImageHeader header = start();
    header.orientation = orientation_of(bytes, name_);
    return header;
  }

  void decode(std::span<uint8_t> pixels) {
    const ImageHeader header = start();
    const size_t row_bytes = static_cast<size_t>(header.size.width) * header.channels;
    run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);  // Pillow does so too, but for grey alone, where it makes all above 255 white.
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      if (png_get_rowbytes(png_, info_) != row_bytes) png_error(png_, "its pixels do not become RGB");
      for (int pass = 0; pass < passes; ++pass) {
        for (int32_t y = 0; y < header.size.height; ++y)
          png_read_row(png_, pixels.empty() ? nullptr : &pixels[y * row_bytes], nullptr);
      }
      png_read_end(png_, nullptr);
    });
  }

 private:
  [[noreturn]] static void stop(png_structp png, png_const_charp reason) {
    auto& reader = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::string_view(reason).copy(reader.reason_.data(), reader.reason_.size() - 1);
    jump_to(reader.on_fault_);
  }

  static void read(png_structp png, png_bytep target, size_t count) {
    auto& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    reader.is_cut_short_ = count > reader.unread_.size();
    if (reader.is_cut_short_) jump_to(reader.on_fault_);
    reader.unread_.remove_prefix(reader.unread_.copy(reinterpret_cast<char*>(target), count));
  }

  /// Reads up to the pixels. The result lacks its orientation.
  ImageHeader start() {
    run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, png_const_charp) {});
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, this, read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller has lower ones, and says more.
      // Chunks that hold no pixels are passed over, whatever their size. Like Pillow, we apply no gamma or profile.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_chunk_malloc_max(png_, 0);
      png_read_info(png_, info_);
    });
    const bool has_alpha =
        (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    return {.size = {static_cast<int32_t>(png_get_image_height(png_, info_)),
                     static_cast<int32_t>(png_get_image_width(png_, info_))},
            .channels = has_alpha ? 4 : 3};
  }

  void run(const auto& calls) {
    if (ends_without_jump(on_fault_, calls)) return;
    if (is_cut_short_) refuse_cut_short(name_, "PNG");
    refuse_damaged(name_, "PNG", reason_.data());
  }

  std::string_view unread_;
  std::string_view name_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  bool is_cut_short_ = false;
  std::array<char, 256> reason_{};
  std::jmp_buf on_fault_{};
};

}  // namespace

constinit const ImageCodec kPngCodec = kCodecOf<PngReader>;

}  // namespace burnish
