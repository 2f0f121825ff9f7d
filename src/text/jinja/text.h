#pragma once

#include <cstddef>
#include <string_view>

#include "text/jinja/origin.h"
#include "text/jinja/workspace.h"

namespace burnish::jinja {

/// Room in a Workspace for bytes and for the origin of each. Bytes are only ever added at the end.
struct TextBuffer {
  char* bytes = nullptr;
  Origin* origins = nullptr;
  size_t size = 0;
  size_t capacity = 0;
};

/// A view of a string that knows the origin of each byte.
class Text {
 public:
  Text() = default;
  /// Borrows bytes that all have one origin.
  explicit Text(std::string_view bytes, Origin origin = {}) : bytes_(bytes), origin_(origin) {}

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(size_t index) const { return buffer_ != nullptr ? origins()[index] : origin_; }

  Text substr(size_t offset, size_t count = std::string_view::npos) const {
    Text part = *this;
    part.bytes_ = bytes_.substr(offset, count);
    return part;
  }

  /// Set by the `safe` and `escape` filters. Adding plain text to such a text with `+` escapes the plain text for HTML.
  bool is_markup() const { return is_markup_; }
  Text as_markup() const {
    Text markup = *this;
    markup.is_markup_ = true;
    return markup;
  }

 private:
  friend class TextBuilder;

  const Origin* origins() const { return buffer_->origins + (bytes_.data() - buffer_->bytes); }

  std::string_view bytes_;
  TextBuffer* buffer_ = nullptr;  ///< Holds the bytes, or is null if they are borrowed.
  Origin origin_;
  bool is_markup_ = false;
};

/// Makes a Text from pieces. Borrowed pieces that belong to no message take the workspace's current author.
class TextBuilder {
 public:
  explicit TextBuilder(Workspace& work) : work_(work) {}

  /// A text at the end of its buffer grows in place, so that `out = out + more` in a loop takes linear time.
  static Text concatenate(Workspace& work, const Text& left, const Text& right);

  void append(const Text& piece);
  void append(std::string_view bytes, Origin origin = {}) { append(Text(bytes, origin)); }
  /// For the template's output: every byte that belongs to no message takes the author, borrowed or not.
  void write(const Text& piece);

  const Text& text() const { return text_; }

 private:
  void reserve(size_t more);

  Workspace& work_;
  Text text_;
};

}  // namespace burnish::jinja
