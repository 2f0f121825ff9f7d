// How users say which image they mean: a path, a file: URL, a data: URI, bare Base64, or an http: or https: URL.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace burnish {

/// What a reference may reach.
struct ImageAccess {
  std::filesystem::path folder{};  ///< Relative paths start here, or without it in the current folder.
  bool allows_files = true;        ///< Without it, no message tells whether a file exists.
  bool allows_urls = false;
  /// The remedy for a URL that is not allowed, such as "pass --image-urls to fetch it".
  std::string how_to_allow_urls{};
};

class ImageReference {
 public:
  enum class Kind : uint8_t { File, Url, Inline };

  /// It goes by the text alone, which must outlive it. Bare Base64 is known by the image's first bytes.
  explicit ImageReference(std::string_view text);
  /// For a field that can only hold Base64, bare or in a data: URI.
  static ImageReference of_base64(std::string_view text);

  Kind kind() const { return kind_; }

  /// For messages: short, on one line, and without a URL's password or query.
  std::string name() const;

  /// Where a File is.
  std::filesystem::path path(const std::filesystem::path& folder) const;

  /// The file's content, of at most kMaxImageBytes, and not yet known to be an image. Any failure is an InputError
  /// that starts with name(). Threads may call it at once.
  std::string read(const ImageAccess& access) const;

 private:
  ImageReference(std::string_view text, Kind kind) : text_(text), kind_(kind) {}

  std::string_view text_;
  Kind kind_;
};

}  // namespace burnish
