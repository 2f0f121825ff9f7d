#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace burnish::tokenizer {

/// Bytes [begin, end) of a text.
struct Range {
  uint32_t begin = 0;
  uint32_t end = 0;

  uint32_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
};

/// Far enough below 2^32 that no step can overflow a Range before it is checked.
inline constexpr size_t kMaxTextBytes = size_t{1} << 29;

/// UTF-8 text on its way through the pipeline. Each byte remembers the bytes of the original text that it came from.
class AlignedText {
 public:
  AlignedText() = default;
  /// A stretch of the original text itself.
  AlignedText(std::string_view original, Range range);

  std::string_view text() const { return text_; }
  std::string_view text(Range range) const { return text().substr(range.begin, range.size()); }
  uint32_t size() const { return static_cast<uint32_t>(text_.size()); }

  /// Where a range that is not empty came from.
  Range source(Range range) const {
    return {sources_[range.begin].begin, std::max(sources_[range.begin].end, sources_[range.end - 1].end)};
  }

  /// Appends new text that stands for `source` of the original.
  void append(std::string_view text, Range source) {
    if (text_.size() + text.size() > kMaxTextBytes) refuse_length();
    for (const char byte : text) {
      text_.push_back(byte);
      sources_.push_back(source);
    }
  }

  /// Appends a range of `other` unchanged.
  void append(const AlignedText& other, Range range);

  [[noreturn]] static void refuse_length();

 private:
  std::string text_;
  std::vector<Range> sources_;
};

}  // namespace burnish::tokenizer
