#include "text/jinja/text.h"

#include <algorithm>
#include <memory>

#include "core/error.h"

namespace burnish::jinja {

Text TextBuilder::concatenate(Workspace& work, const Text& left, const Text& right) {
  TextBuilder builder(work);
  if (left.buffer_ != nullptr) {
    builder.text_ = left;
    builder.text_.is_markup_ = false;
  } else {
    builder.append(left);
  }
  builder.append(right);
  return builder.text_;
}

void TextBuilder::reserve(size_t more) {
  const size_t size = text_.size();
  if (size + more > kMaxTextBytes) {
    refuse("the template makes a text of more than {} MiB; shorten the chat or simplify the template",
           kMaxTextBytes >> 20);
  }
  const TextBuffer* old = text_.buffer_;
  const bool is_at_end = old != nullptr && text_.bytes_.data() + size == old->bytes + old->size;
  if (is_at_end && more <= old->capacity - old->size) return;

  const size_t capacity = 2 * size + more + 48;
  TextBuffer* buffer = work_.make(TextBuffer{.bytes = work_.allocate<char>(capacity),
                                             .origins = work_.allocate<Origin>(capacity),
                                             .size = size,
                                             .capacity = capacity});
  if (old != nullptr) {
    std::ranges::copy(text_.bytes_, buffer->bytes);
    std::uninitialized_copy_n(text_.origins(), size, buffer->origins);
  }
  text_.bytes_ = {buffer->bytes, size};
  text_.buffer_ = buffer;
}

void TextBuilder::append(const Text& piece) {
  work_.charge();
  if (piece.empty()) return;
  reserve(piece.size());
  TextBuffer& buffer = *text_.buffer_;
  std::ranges::copy(piece.bytes_, buffer.bytes + buffer.size);
  Origin* origins = buffer.origins + buffer.size;
  if (piece.buffer_ != nullptr) {
    std::uninitialized_copy_n(piece.origins(), piece.size(), origins);
  } else {
    std::uninitialized_fill_n(origins, piece.size(), piece.origin_.has_message() ? piece.origin_ : work_.author());
  }
  text_.bytes_ = {buffer.bytes + buffer.size - text_.size(), text_.size() + piece.size()};
  buffer.size += piece.size();
}

void TextBuilder::write(const Text& piece) {
  append(piece);
  if (piece.buffer_ == nullptr || piece.empty()) return;
  Origin* end = text_.buffer_->origins + text_.buffer_->size;
  std::replace(end - piece.size(), end, Origin(), work_.author());
}

}  // namespace burnish::jinja
