#include "text/tokenizer/windows.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

constexpr uint32_t kWindowBytes = 1 << 17;
constexpr uint32_t kMarginBytes = 1 << 11;

/// The tokens that begin in bytes [begin, end).
Encoding tokens_between(const Encoding& encoding, size_t begin, size_t end) {
  const auto index_at = [&](size_t byte) {
    return std::ranges::lower_bound(encoding.spans, byte, {}, &TokenSpan::begin) - encoding.spans.begin();
  };
  const auto [first, last] = std::pair(index_at(begin), index_at(end));
  return {.ids = {encoding.ids.begin() + first, encoding.ids.begin() + last},
          .spans = {encoding.spans.begin() + first, encoding.spans.begin() + last}};
}

}  // namespace

void encode_in_windows(std::string_view text, Range bytes, const std::function<Encoding(Range)>& encode,
                       const std::function<void(const Encoding&)>& receive) {
  const auto window_at = [&](uint32_t begin, uint32_t size) {
    return Range{begin,
                 bytes.end - begin <= size ? bytes.end : static_cast<uint32_t>(previous_character(text, begin + size))};
  };
  Range window = window_at(bytes.begin, kWindowBytes);
  Encoding tokens = encode(window);
  size_t done = bytes.begin;
  while (window.end < bytes.end) {
    // The overlap is three margins, and the middle one is compared. Starting at a token keeps a long run in phase.
    const size_t joint = window.end - 2 * kMarginBytes;
    const Encoding lead = tokens_between(tokens, joint - kMarginBytes, joint);
    const Encoding ours = tokens_between(tokens, joint, joint + kMarginBytes);
    if (!lead.ids.empty() && !ours.ids.empty()) {
      const Range next = window_at(static_cast<uint32_t>(lead.spans.front().begin), kWindowBytes);
      Encoding next_tokens = encode(next);
      const Encoding theirs = tokens_between(next_tokens, joint, joint + kMarginBytes);
      if (ours.ids == theirs.ids && ours.spans == theirs.spans) {
        receive(tokens_between(tokens, std::exchange(done, joint), joint));
        window = next;
        tokens = std::move(next_tokens);
        continue;
      }
    }
    window = window_at(window.begin, 2 * window.size());
    tokens = encode(window);
  }
  if (done != bytes.begin) tokens = tokens_between(tokens, done, bytes.end);
  receive(tokens);
}

}  // namespace burnish::tokenizer
