#include "data/labelling.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// Past this, a text's spans are not kept, since they take twice the memory of its ids and labels.
constexpr size_t kLongTextBytes = size_t{1} << 18;

/// Says of each token in turn whether it overlaps one of the ranges.
class Overlaps {
 public:
  explicit Overlaps(std::vector<ByteRange> ranges) : ranges_(std::move(ranges)) {
    std::erase_if(ranges_, [](ByteRange range) { return range.empty(); });
    std::ranges::sort(ranges_, {}, &ByteRange::begin);
  }

  bool operator()(TokenSpan span) {
    while (next_ < ranges_.size() && ranges_[next_].end <= span.begin) ++next_;
    return next_ < ranges_.size() && ranges_[next_].begin < span.end;
  }

 private:
  std::vector<ByteRange> ranges_;
  size_t next_ = 0;
};

}  // namespace

SampleTokens label_text(const TokenizerFiles& files, std::string_view text, std::vector<ByteRange> trained,
                        std::vector<ByteRange> masked) {
  SampleTokens sample;
  Overlaps is_trained(std::move(trained));
  Overlaps is_masked(std::move(masked));
  const auto add = [&](const Encoding& tokens, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      sample.input_ids.push_back(tokens.ids[i]);
      sample.labels.push_back(is_trained(tokens.spans[i]) && !is_masked(tokens.spans[i]) ? tokens.ids[i]
                                                                                         : kMaskedLabel);
    }
  };
  const bool is_long = text.size() > kLongTextBytes;
  const std::string_view head = is_long ? text.substr(0, tokenizer::previous_character(text, kLongTextBytes)) : text;
  const Encoding start = files.encode_start(head);
  if (!is_long) {
    add(start, 0, start.ids.size());
    return sample;
  }
  // The head shows how many BOS tokens to add, or how many are written too often.
  int64_t surplus = std::ssize(files.tokenizer().encode(head).ids) - std::ssize(start.ids);
  sample.input_ids.reserve(text.size());  // Growing would hold two copies. Pages that stay unused cost nothing.
  sample.labels.reserve(text.size());
  add(start, 0, std::max<int64_t>(-surplus, 0));
  files.tokenizer().encode(text, [&](const Encoding& tokens) {
    add(tokens, surplus-- > 0 ? 1 : 0, tokens.ids.size());  // A special token is a stretch by itself.
  });
  return sample;
}

}  // namespace burnish
