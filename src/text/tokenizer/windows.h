#pragma once

#include <functional>
#include <string_view>

#include "text/tokenizer.h"
#include "text/tokenizer/aligned_text.h"

namespace burnish::tokenizer {

/// Gives `receive` the tokens of `encode(bytes)`, but encodes a long range in overlapping windows, since the pipeline
/// takes some 40 bytes of memory for each of the text. Two windows are joined where they agree on a run of tokens that
/// is far from both of their cut ends. If they do not, the first is made larger.
void encode_in_windows(std::string_view text, Range bytes, const std::function<Encoding(Range)>& encode,
                       const std::function<void(const Encoding&)>& receive);

}  // namespace burnish::tokenizer
