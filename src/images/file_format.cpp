#include "images/file_format.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "core/error.h"
#include "io/base64.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

/// A `?` stands for any byte.
bool starts_as(std::string_view bytes, std::string_view pattern) {
  return std::ranges::equal(bytes.substr(0, pattern.size()), pattern,
                            [](char byte, char wanted) { return wanted == '?' || byte == wanted; });
}

struct Signature {
  std::string_view pattern;
  std::string_view what;
};

constexpr Signature kOtherImages[] = {{"GIF8?a", "a GIF image"},
                                      {"BM????\0\0\0\0"sv, "a BMP image"},
                                      {"II*\0"sv, "a TIFF image"},
                                      {"MM\0*"sv, "a TIFF image"},
                                      {"II+\0"sv, "a TIFF image"},
                                      {"????ftypavi", "an AVIF image"},
                                      {"????ftyphe", "a HEIC image"},
                                      {"????ftypmif1", "a HEIC or AVIF image"},
                                      {"????ftypmsf1", "a HEIC or AVIF image"},
                                      {"\0\0\0\x0cjP  "sv, "a JPEG 2000 image"},
                                      {"\xff\x4f\xff\x51", "a JPEG 2000 image"},
                                      {"\0\0\0\x0cJXL "sv, "a JPEG XL image"},
                                      {"\xff\x0a", "a JPEG XL image"},
                                      {"8BPS", "a Photoshop document"},
                                      {"%PDF-", "a PDF document"}};

/// Its start in lower case, without what an editor may have put before it.
std::string opening_text(std::string_view bytes) {
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  std::string text(bytes.substr(0, 1024));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace

std::optional<ImageFormat> image_format(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return ImageFormat::Jpeg;
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return ImageFormat::Png;
  if (starts_as(bytes, "RIFF????WEBP")) return ImageFormat::Webp;
  return std::nullopt;
}

std::string_view other_image_format(std::string_view bytes) {
  for (const auto& [pattern, what] : kOtherImages) {
    if (starts_as(bytes, pattern)) return what;
  }
  const std::string text = opening_text(bytes);
  const bool is_svg = text.starts_with('<') && text.find("<svg") < text.find("<html");
  return is_svg ? "an SVG drawing" : "";
}

void refuse_format(std::string_view bytes, std::string_view name) {
  if (bytes.empty()) refuse("{}: is empty; copy or download the image again", name);
  if (const std::string_view what = other_image_format(bytes); !what.empty())
    refuse("{}: is {}, which Burnish does not read; convert it to JPEG, PNG or WebP", name, what);
  if (bytes.starts_with("\x89PNG"))
    refuse("{}: is a PNG file that is cut short, or whose line ends were changed; copy it again as binary", name);
  if (starts_as(bytes, "????ftyp")) refuse("{}: is a video, not an image; save a frame as JPEG, PNG or WebP", name);
  if (starts_as(bytes, "\0\x05\x16\x07"sv))
    refuse("{}: holds macOS's notes on another file; name the image itself, whose name lacks the `._`", name);

  const std::string text = opening_text(bytes);
  if (text.starts_with("version https://git-lfs"))
    refuse("{}: is a Git LFS pointer, not the image; run `git lfs pull` in its repository", name);
  if (text.starts_with('<') || text.starts_with('{')) {
    refuse("{}: is a web page or a server's message, not an image; download it again from the image's own address",
           name);
  }
  if (text.starts_with("data:") || image_format(from_base64(bytes.substr(0, 16)).value_or("")))
    refuse("{}: holds an image as Base64 text; decode it first", name);
  refuse("{}: is not a JPEG, PNG or WebP image; check that it is the right file, or convert it", name);
}

}  // namespace burnish
