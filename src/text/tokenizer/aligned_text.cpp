#include "text/tokenizer/aligned_text.h"

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {

AlignedText::AlignedText(std::string_view original, Range range)
    : text_(original.substr(range.begin, range.size())), sources_(range.size()) {
  for (uint32_t begin = range.begin; begin < range.end;) {
    const auto size = static_cast<uint32_t>(character_size(original[begin]));
    std::fill_n(&sources_[begin - range.begin], size, Range{begin, begin + size});
    begin += size;
  }
}

void AlignedText::append(const AlignedText& other, Range range) {
  if (text_.size() + range.size() > kMaxTextBytes) refuse_length();
  text_ += other.text(range);
  sources_.insert(sources_.end(), other.sources_.begin() + range.begin, other.sources_.begin() + range.end);
}

void AlignedText::refuse_length() {
  refuse("the text is longer than the tokenizer's limit of {} MiB; split it", kMaxTextBytes >> 20);
}

}  // namespace burnish::tokenizer
