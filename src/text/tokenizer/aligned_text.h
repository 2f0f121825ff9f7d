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

/// The bytes to which the steps of a tokenizer may make a text grow. Real ones stay below six times its size, but a few
/// steps that each double it would fill any memory.
size_t growth_limit(size_t size);

/// Refuses a text that is longer than `limit`, which comes from growth_limit.
[[noreturn]] void refuse_length(size_t limit);

/// UTF-8 text on its way through the pipeline. Each byte remembers the bytes of the original text that it came from.
class AlignedText {
 public:
  /// A stretch of the original text itself.
  AlignedText(std::string_view original, Range range);

  /// An empty text for the result of a step on this one. It keeps the limit.
  AlignedText emptied() const { return AlignedText(limit_); }
  /// A range as a text of its own, with a limit of its own.
  AlignedText part(Range range) const;

  std::string_view text() const { return text_; }
  std::string_view text(Range range) const { return text().substr(range.begin, range.size()); }
  uint32_t size() const { return static_cast<uint32_t>(text_.size()); }

  /// Where a range that is not empty came from.
  Range source(Range range) const {
    return {sources_[range.begin].begin, std::max(sources_[range.begin].end, sources_[range.end - 1].end)};
  }

  /// Appends new text that stands for `source` of the original.
  void append(std::string_view text, Range source) {
    if (text_.size() + text.size() > limit_) refuse_length(limit_);
    for (const char byte : text) {
      text_.push_back(byte);
      sources_.push_back(source);
    }
  }

  /// Appends a range of `other` unchanged.
  void append(const AlignedText& other, Range range);

 private:
  explicit AlignedText(size_t limit) : limit_(limit) {}

  size_t limit_;
  std::string text_;
  std::vector<Range> sources_;
};

}  // namespace burnish::tokenizer
