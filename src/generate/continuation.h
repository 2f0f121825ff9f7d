#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generate/answer_text.h"
#include "generate/generator.h"

namespace burnish {

/// How answers are made and read. What it refers to must outlive them.
struct AnswerRules {
  const Tokenizer& tokenizer;
  const std::vector<int32_t>& stop_tokens;
  const AnswerOptions& options;
  uint64_t seed = 0;
  bool continues_text = false;  ///< See AnswerText::follow.
};

/// One answer as it grows. The generator must outlive it, and gives the text up when this ends.
class Continuation {
 public:
  /// The prompt must leave room for a token. The answer's `number` picks its draws.
  Continuation(Generator& generator, const std::vector<int32_t>& prompt, const AnswerRules& rules, uint64_t number,
               OwnedImages images = {});
  Continuation(const Continuation&) = delete;
  Continuation& operator=(const Continuation&) = delete;
  ~Continuation() { generator_.cancel(id_); }

  Generator::Id id() const { return id_; }
  bool has_ended() const { return ending_.has_value(); }

  /// Takes one of its tokens from the generator, and returns the text that this settles. Throws an Error if the model
  /// gave no finite logits.
  std::string add(const Generator::Token& token);
  /// The same for the next token of a generator that has no other text.
  std::string advance();

  /// If it has not ended, it counts as interrupted.
  Answer answer() const { return {text_.shown(), tokens_, ending_.value_or(Answer::Ending::Interrupted)}; }
  /// It must have one.
  int32_t last_token() const { return tokens_.back(); }
  const AnswerText& text() const { return text_; }

 private:
  void cut_at_stop_text();

  Generator& generator_;
  Generator::Id id_;
  const std::vector<std::string>& stops_;
  std::vector<int32_t> tokens_;
  AnswerText text_;
  size_t settled_ = 0;
  std::optional<Answer::Ending> ending_;
};

/// Hears of each token of each answer, with the text that it settles. It returns false to stop them all.
using AnswerListener = std::function<bool(size_t index, std::string_view text, const Continuation& answer)>;

/// Answers the prompts, whose numbers count from `first_number`. The generator must have no other text. `images` are
/// each prompt's, if any has some.
std::vector<Answer> answer_all(Generator& generator, std::span<const std::vector<int32_t>> prompts,
                               const AnswerRules& rules, uint64_t first_number = 0, const AnswerListener& listener = {},
                               std::span<const OwnedImages> images = {});

/// Refuses images that take so many tokens that a prompt with them, of this length, leaves no room for an answer.
void check_images_fit(int64_t image_tokens, int64_t length, int64_t context);
void check_images_fit(const Images& images, int64_t length, int64_t context);

/// What answering them takes, with up to `texts` at once and `context` tokens in each.
GenerationDemand demand_of(std::span<const std::vector<int32_t>> prompts, int64_t max_new_tokens, int64_t texts,
                           int64_t context, std::span<const OwnedImages> images = {});

}  // namespace burnish
