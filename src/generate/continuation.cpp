#include "generate/continuation.h"

#include <algorithm>
#include <utility>

#include "core/random.h"
#include "generate/sampling.h"

namespace burnish {

using enum Answer::Ending;

Continuation::Continuation(Generator& generator, std::vector<int32_t> prompt, const Rules& rules)
    : generator_(generator), rules_(rules), tokens_(std::move(prompt)), prompt_size_(std::ssize(tokens_)) {}

void Continuation::cut_at_stop_text() {
  for (const std::string& stop : rules_.options.stop) {
    const size_t at = text_.shown.find(stop);
    if (at == std::string::npos) continue;
    text_.reply.resize(text_.reply.size() - std::min(text_.reply.size(), text_.shown.size() - at));
    text_.shown.resize(at);
    ending_ = StopText;
  }
}

std::string Continuation::advance() {
  const int64_t count = std::ssize(tokens_) - prompt_size_;
  const double draw = static_cast<double>(random_bits(rules_.key, count) >> 11) * 0x1p-53;
  tokens_.push_back(choose_token(generator_.logits_after(tokens_), tokens_, rules_.options.sampling, draw));
  if (std::ranges::count(rules_.stop_tokens, tokens_.back()) > 0) {
    ending_ = StopToken;
  } else {
    text_ = read_answer(rules_.tokenizer, std::span(tokens_).subspan(prompt_size_));
    if (std::ssize(tokens_) >= generator_.longest()) ending_ = FullContext;
    if (count + 1 == rules_.options.max_new_tokens) ending_ = MaxNewTokens;
    cut_at_stop_text();
  }
  const size_t settled = has_ended() ? text_.shown.size() : settled_size(text_.shown, rules_.options.stop);
  if (settled <= settled_) return {};
  const size_t first = std::exchange(settled_, settled);
  return text_.shown.substr(first, settled - first);
}

Answer Continuation::answer() const {
  return {text_.shown, {tokens_.begin() + prompt_size_, tokens_.end()}, ending_.value_or(Interrupted)};
}

uint64_t key_of_answer(uint64_t seed, uint64_t number) {
  return random_bits(random_key(seed, RandomUse::Sampling), number);
}

}  // namespace burnish
