#include "generate/continuation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/error.h"

namespace burnish {

Continuation::Continuation(Generator& generator, const std::vector<int32_t>& prompt, const AnswerRules& rules,
                           uint64_t number, OwnedImages images)
    : generator_(generator),
      id_(generator.add({prompt, rules.options.max_new_tokens, rules.stop_tokens, rules.options.sampling,
                         key_of_answer(rules.seed, number), std::move(images)})),
      stops_(rules.options.stop),
      text_(rules.tokenizer) {
  if (rules.continues_text) text_.follow(prompt);
}

void Continuation::cut_at_stop_text() {
  size_t first = std::string::npos;
  for (const std::string& stop : stops_) first = std::min(first, text_.shown().find(stop, settled_));
  if (first == std::string::npos) return;
  text_.cut(first);
  ending_ = Answer::Ending::StopText;
  generator_.cancel(id_);
}

std::string Continuation::add(const Generator::Token& token) {
  if (!std::isfinite(token.log_prob)) fail("the logits are not finite; check the weights of the model and its adapter");
  tokens_.push_back(token.id);
  ending_ = token.ending;
  if (ending_ != Answer::Ending::StopToken) {
    text_.add(token.id);
    cut_at_stop_text();
  }
  const std::string& shown = text_.shown();
  const size_t settled = has_ended() ? shown.size() : settled_size(shown, stops_);
  if (settled <= settled_) return {};
  const size_t first = std::exchange(settled_, settled);
  return shown.substr(first, settled - first);
}

std::string Continuation::advance() {
  std::vector<Generator::Token> tokens;
  while (tokens.empty()) tokens = generator_.step();
  return add(tokens.front());
}

std::vector<Answer> answer_all(Generator& generator, std::span<const std::vector<int32_t>> prompts,
                               const AnswerRules& rules, uint64_t first_number, const AnswerListener& listener,
                               std::span<const OwnedImages> images) {
  struct Open {
    size_t index;
    std::unique_ptr<Continuation> growing;
  };
  std::map<Generator::Id, Open> open;
  std::vector<Answer> answers(prompts.size(), {.ending = Answer::Ending::Interrupted});
  bool is_wanted = true;
  for (size_t next = 0; is_wanted && (next < prompts.size() || !open.empty());) {
    // Enough wait to fill any room that a step may find.
    for (; next < prompts.size() && std::ssize(open) <= 2 * generator.sizes().texts; ++next) {
      auto growing = std::make_unique<Continuation>(generator, prompts[next], rules, first_number + next,
                                                    images.empty() ? OwnedImages() : images[next]);
      const Generator::Id id = growing->id();
      open.emplace(id, Open{next, std::move(growing)});
    }
    for (const Generator::Token& token : generator.step()) {
      const auto& [index, growing] = open.at(token.text);
      const std::string text = growing->add(token);
      is_wanted = is_wanted && (!listener || listener(index, text, *growing));
      if (!growing->has_ended()) continue;
      answers[index] = growing->answer();
      open.erase(token.text);
    }
  }
  for (const auto& [id, one] : open) answers[one.index] = one.growing->answer();
  return answers;
}

void check_images_fit(int64_t image_tokens, int64_t length, int64_t context) {
  if (length < context || length - image_tokens >= context) return;
  refuse(
      "the prompt's images take {} tokens, so it does not fit in the context of {}; raise `context`, or give fewer or "
      "smaller images",
      image_tokens, context);
}

void check_images_fit(const Images& images, int64_t length, int64_t context) {
  int64_t tokens = 0;
  for (const PlacedImage& image : images.all) tokens += image.grid.tokens();
  check_images_fit(tokens, length, context);
}

GenerationDemand demand_of(std::span<const std::vector<int32_t>> prompts, int64_t max_new_tokens, int64_t texts,
                           int64_t context, std::span<const OwnedImages> images) {
  GenerationDemand demand{.texts = std::min(texts, std::ssize(prompts))};
  int64_t total = 0;
  for (const std::vector<int32_t>& prompt : prompts) {
    const int64_t length = std::min(std::ssize(prompt) + max_new_tokens, context);
    demand.longest = std::max(demand.longest, length);
    total += length;
  }
  demand.mean = total / std::ssize(prompts) + op::kPageTokens;  // Admitting a text leaves a page for each other.
  for (const OwnedImages& of_prompt : images) {
    for (const PlacedImage& image : of_prompt.all)
      demand.largest_image = std::max(demand.largest_image, image.grid.tokens());
  }
  return demand;
}

}  // namespace burnish
