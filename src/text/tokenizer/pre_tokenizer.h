#pragma once

#include <functional>
#include <vector>

#include "io/json_field.h"
#include "text/tokenizer/aligned_text.h"

namespace burnish::tokenizer {

/// A text and the words in it, none of them empty. No token reaches across two words.
struct Words {
  AlignedText text;
  std::vector<Range> ranges;
};

/// Cuts text into words, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  explicit PreTokenizer(const JsonField& stage);

  /// `text` is not empty.
  Words split(AlignedText text) const;

 private:
  std::vector<std::function<void(Words&)>> steps_;
};

}  // namespace burnish::tokenizer
