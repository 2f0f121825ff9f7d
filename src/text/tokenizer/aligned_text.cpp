#include "text/tokenizer/aligned_text.h"

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

constexpr size_t kMaxGrowth = 32;
constexpr size_t kPrefixBytes = 256;

}  // namespace

size_t growth_limit(size_t size) { return std::min(kMaxGrowth * size + kPrefixBytes, kMaxTextBytes); }

void refuse_length(size_t limit) {
  if (limit == kMaxTextBytes) refuse("the text is longer than the tokenizer's limit of {} MiB; split it", limit >> 20);
  refuse("the tokenizer's steps make a text more than {} times as long; restore the model's own tokenizer.json",
         kMaxGrowth);
}

AlignedText::AlignedText(std::string_view original, Range range)
    : limit_(growth_limit(range.size())), text_(original.substr(range.begin, range.size())), sources_(range.size()) {
  for (uint32_t begin = range.begin; begin < range.end;) {
    const auto size = static_cast<uint32_t>(character_size(original[begin]));
    std::fill_n(&sources_[begin - range.begin], size, Range{begin, begin + size});
    begin += size;
  }
}

void AlignedText::append(const AlignedText& other, Range range) {
  if (text_.size() + range.size() > limit_) refuse_length(limit_);
  text_ += other.text(range);
  sources_.insert(sources_.end(), other.sources_.begin() + range.begin, other.sources_.begin() + range.end);
}

AlignedText AlignedText::part(Range range) const {
  AlignedText result(growth_limit(range.size()));
  result.append(*this, range);
  return result;
}

}  // namespace burnish::tokenizer
