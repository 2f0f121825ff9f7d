#include "generate/answer_text.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "text/tokenizer/decoder.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// Leaves out the byte tokens that make no whole character. One of them would spoil all the bytes around it, which
/// may have been shown already.
std::string decode_whole_characters(const Tokenizer& vocabulary, std::span<const int32_t> tokens) {
  std::vector<int32_t> kept;
  std::string character;
  for (const int32_t& id : tokens) {
    const std::optional<char> byte = tokenizer::fallback_byte(vocabulary.token(id));
    if (!byte || (*byte & 0xc0) != 0x80) character.clear();
    if (!byte) {
      kept.push_back(id);
    } else if (character += *byte; tokenizer::is_valid_utf8(character)) {
      kept.insert(kept.end(), &id + 1 - character.size(), &id + 1);
      character.clear();
    }
  }
  return vocabulary.decode(kept, true);
}

}  // namespace

AnswerText read_answer(const Tokenizer& tokenizer, std::span<const int32_t> tokens) {
  const auto channel = tokenizer.id_of("<|channel|>");
  const auto message = tokenizer.id_of("<|message|>");
  const auto end = tokenizer.id_of("<|end|>");
  if (!channel || !message || !end ||
      std::ranges::count(tokens.first(std::min<size_t>(tokens.size(), 1)), *channel) == 0) {
    const std::string text = decode_whole_characters(tokenizer, tokens);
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
