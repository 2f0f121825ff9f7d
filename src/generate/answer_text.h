#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "text/tokenizer.h"

namespace burnish {

struct AnswerText {
  std::string shown;
  std::string reply;  ///< What the conversation keeps.
};

/// Without special tokens. gpt-oss answers with several messages: each is shown after its channel's name, as in
/// "[analysis] ", and the last is the reply.
AnswerText read_answer(const Tokenizer& tokenizer, std::span<const int32_t> tokens);

/// How much of a growing text is settled: not an unfinished character, nor what may become one of `stops`.
size_t settled_size(std::string_view text, std::span<const std::string> stops);

}  // namespace burnish
