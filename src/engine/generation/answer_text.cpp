#include "engine/generation/answer_text.h"

#include <algorithm>

#include <fmt/core.h>

namespace burnish {

AnswerText read_answer(const Tokenizer& tokenizer, std::span<const int32_t> tokens) {
  const auto channel = tokenizer.id_of("<|channel|>");
  const auto message = tokenizer.id_of("<|message|>");
  const auto end = tokenizer.id_of("<|end|>");
  if (!channel || !message || !end ||
      std::ranges::count(tokens.first(std::min<size_t>(tokens.size(), 1)), *channel) == 0) {
    const std::string text = tokenizer.decode(tokens, true);
    return {text, text};
  }
  // Each is [<|start|>assistant]<|channel|>NAME<|message|>BODY<|end|>.
  AnswerText text;
  for (auto at = tokens.begin(); at != tokens.end();) {
    const auto name = std::find(at, tokens.end(), *channel);
    const auto body = std::find(name, tokens.end(), *message);
    if (body == tokens.end()) break;
    at = std::find(body, tokens.end(), *end);
    text.reply = tokenizer.decode({body, at}, true);
    text.shown +=
        fmt::format("{}[{}] {}", text.shown.empty() ? "" : "\n\n", tokenizer.decode({name, body}, true), text.reply);
  }
  return text;
}

size_t settled_size(std::string_view text, std::span<const std::string> stops) {
  constexpr std::string_view kUnfinishedCharacter = "\xef\xbf\xbd";
  while (text.ends_with(kUnfinishedCharacter)) text.remove_suffix(kUnfinishedCharacter.size());
  size_t held = 0;
  for (const std::string_view stop : stops) {
    for (size_t size = held + 1; size < stop.size(); ++size) {
      if (text.ends_with(stop.substr(0, size))) held = size;
    }
  }
  return text.size() - held;
}

}  // namespace burnish
