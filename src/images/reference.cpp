#include "images/reference.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <system_error>

#include "core/error.h"
#include "images/file_format.h"
#include "images/image_file.h"
#include "io/base64.h"
#include "io/fetch.h"
#include "platform/files.h"

namespace burnish {
namespace {

constexpr size_t kLongestPath = 4096;
constexpr std::chrono::seconds kLongestFetch(60);

/// In any case. `start` is in lower case.
bool starts_with(std::string_view text, std::string_view start) {
  return std::ranges::equal(text.substr(0, start.size()), start,
                            [](unsigned char letter, char wanted) { return std::tolower(letter) == wanted; });
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

/// Whether it starts as "s3://" does.
bool has_scheme(std::string_view text) {
  const size_t end = text.find_first_of(":/");
  return end != std::string_view::npos && end > 1 && text.substr(end).starts_with("://");
}

ImageReference::Kind kind_of(std::string_view text) {
  using enum ImageReference::Kind;
  if (starts_with(text, "http://") || starts_with(text, "https://")) return Url;
  if (text.size() > kLongestPath || (starts_with(text, "data:") && text.find(',') != std::string_view::npos))
    return Inline;
  const std::string bytes = from_base64(text).value_or("");
  if (image_format(bytes)) return Inline;
  // Other formats count so that they are refused by name. But "/workspace/cat" spells the start of a JPEG XL file.
  return !text.starts_with('/') && !other_image_format(bytes).empty() ? Inline : File;
}

/// A % that starts no escape stands for itself.
std::string without_escapes(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = 0;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return plain;
}

std::string without_secrets(std::string_view url) {
  const size_t host = url.find("://") + 3;
  const size_t at = url.substr(0, url.find_first_of("/?#", host)).rfind('@');
  const std::string_view rest = url.substr(at == std::string_view::npos ? host : at + 1);
  return std::string(url.substr(0, host)).append(rest.substr(0, rest.find_first_of("?#")));
}

/// The end of a long name tells it from its neighbours, so the middle goes.
std::string printable(std::string text) {
  constexpr size_t kKeptAtEachEnd = 100;
  if (text.size() > 2 * kKeptAtEachEnd + 10) {
    const auto whole = [&](size_t at) {
      while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
      return at;
    };
    text = text.substr(0, whole(kKeptAtEachEnd)) + "..." + text.substr(whole(text.size() - kKeptAtEachEnd));
  }
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  return text;
}

[[noreturn]] void refuse_size(std::string_view name) {
  refuse("{}: is larger than {} MiB; save a smaller copy of the image", name, kMaxImageBytes >> 20);
}

std::string read_inline(std::string_view text, std::string_view name) {
  std::string unescaped;
  if (starts_with(text, "data:")) {
    const size_t comma = std::min(text.find(','), text.size());
    constexpr std::string_view kMark = ";base64,";
    if (comma + 1 < kMark.size() || !starts_with(text.substr(comma + 1 - kMark.size()), kMark))
      refuse("{}: is a data URI without Base64; start it as in `data:image/png;base64,`", name);
    text.remove_prefix(comma + 1);
    if (text.find('%') != std::string_view::npos) text = unescaped = without_escapes(text);
  }
  if (text.size() > 2 * kMaxImageBytes) refuse_size(name);
  std::optional<std::string> bytes = from_base64(text);
  if (!bytes && text.starts_with("b'"))
    refuse("{}: is how Python prints bytes; write it with `base64.b64encode(content).decode()`", name);
  if (!bytes) refuse("{}: is not valid Base64; encode the image's file again", name);
  if (bytes->size() > kMaxImageBytes) refuse_size(name);
  return std::move(*bytes);
}

/// Only a regular file, since a pipe or a device might never end, and cannot be read twice.
std::string read_regular_file(const std::filesystem::path& path, const std::string& name) {
  const std::string text = path.string();
  if (text.find('\0') != std::string::npos) refuse("{}: has a NUL byte, so it is no path; correct it", name);
  std::error_code problem;
  const std::filesystem::file_status status = std::filesystem::status(path, problem);
  if (problem) {
    refuse("{}: cannot be read{} ({}); {}", name, text == name ? "" : " as " + printable(text), problem.message(),
           name.find('\\') == std::string::npos ? "check the path" : "write the path with / in place of \\");
  }
  if (!std::filesystem::is_regular_file(status)) refuse("{}: is not a regular file; give the path of an image", name);

  std::string bytes;
  try {
    read_in_pieces(path, [&](std::string_view piece) {
      if (bytes.size() + piece.size() > kMaxImageBytes) refuse_size(name);
      bytes += piece;
    });
  } catch (const InputError& error) {
    Diagnostic renamed = error.diagnostic();
    renamed.place = name;
    throw InputError(std::move(renamed));
  }
  return bytes;
}

}  // namespace

ImageReference::ImageReference(std::string_view text) : text_(trimmed(text)), kind_(kind_of(text_)) {}

ImageReference ImageReference::of_base64(std::string_view text) { return {trimmed(text), Kind::Inline}; }

std::string ImageReference::name() const {
  if (kind_ == Kind::Inline) return "the image in Base64";
  if (text_.empty()) return "the image";
  return printable(has_scheme(text_) && !starts_with(text_, "file:") ? without_secrets(text_) : std::string(text_));
}

std::filesystem::path ImageReference::path(const std::filesystem::path& folder) const {
  if (!starts_with(text_, "file:/")) return folder / text_;
  std::string_view rest = text_.substr(std::string_view("file:").size());
  if (rest.starts_with("//")) rest.remove_prefix(2);  // Many write a relative path after this.
  if (starts_with(rest, "localhost/")) rest.remove_prefix(rest.find('/'));
  return folder / without_escapes(rest);
}

std::string ImageReference::read(const ImageAccess& access) const {
  if (kind_ == Kind::Inline) return read_inline(text_, name());
  if (kind_ == Kind::Url) {
    if (access.allows_urls) return fetch(text_, name(), {.bytes = kMaxImageBytes, .time = kLongestFetch});
    refuse("{}: is a URL, and those are not fetched unasked; {}", name(),
           access.how_to_allow_urls.empty() ? "download the image first" : access.how_to_allow_urls);
  }
  if (text_.empty()) refuse("{}: is an empty text; give an image, or leave it out", name());
  if (!access.allows_files)
    refuse("{}: is not an image in Base64, and files are not read here; send it as a `data:` URI", name());
  if (has_scheme(text_) && !starts_with(text_, "file:"))
    refuse("{}: is a kind of URL that Burnish cannot fetch; download the image, and give its path", name());
  return read_regular_file(path(access.folder), name());
}

}  // namespace burnish
