#pragma once

#include <optional>
#include <string>
#include <vector>

#include "burnish/generation.h"
#include "execute/generator.h"
#include "generate/answer_text.h"

namespace burnish {

/// One answer as it grows. All that it is given by reference must outlive it.
class Continuation {
 public:
  struct Rules {
    const Tokenizer& tokenizer;
    const std::vector<int32_t>& stop_tokens;
    const AnswerOptions& options;
    uint64_t key = 0;  ///< Of the draws.
  };

  /// The prompt must leave room for a token.
  Continuation(Generator& generator, std::vector<int32_t> prompt, const Rules& rules);

  bool has_ended() const { return ending_.has_value(); }

  /// Adds a token, and returns the text that this settles.
  std::string advance();

  /// If it has not ended, it counts as interrupted.
  Answer answer() const;
  const std::string& reply() const { return text_.reply; }

 private:
  void cut_at_stop_text();

  Generator& generator_;
  Rules rules_;
  std::vector<int32_t> tokens_;
  int64_t prompt_size_;
  AnswerText text_;
  size_t settled_ = 0;
  std::optional<Answer::Ending> ending_;
};

/// The key of the draws for the answer with this number.
uint64_t key_of_answer(uint64_t seed, uint64_t number);

}  // namespace burnish
