#include "generate/answer_text.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "text/tokenizer/decoder.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// The most that one character is spread over.
constexpr size_t kCharacterTokens = 4;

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

void AnswerText::follow(std::span<const int32_t> prompt) {
  const std::span tail = prompt.last(std::min(prompt.size(), kCharacterTokens));
  window_.assign(tail.begin(), tail.end());
  context_size_ = decode_whole_characters(*tokenizer_, window_).size();
}

std::string AnswerText::reply_to(std::span<const int32_t> prompt) const {
  constexpr size_t kOpeningTokens = 16;
  const std::string tail = tokenizer_->decode(prompt.last(std::min(prompt.size(), kOpeningTokens)));
  const std::string_view end = std::string_view(tail).substr(0, tail.find_last_not_of(" \n") + 1);
  const bool is_thought =
      has_channels() ? is_in_thought_ : end.ends_with("<think>") || end.ends_with("<|channel>thought");
  std::string text = is_thought ? "<think>" : "";
  size_t done = std::min(reply_start_, shown_.size());
  for (const auto& [place, tag] : hidden_tags_) {
    if (place < done || place > shown_.size()) continue;
    text.append(shown_, done, place - done).append(tag);
    done = place;
  }
  return text.append(shown_, done);
}

// gpt-oss writes each message as [<|start|>assistant]<|channel|>NAME<|message|>BODY<|end|>. Gemma 4 writes
// <|channel>NAME, a line break, BODY<channel|> and the reply; its prompt may hold the start of that.
void AnswerText::add(int32_t token) {
  const std::string_view spelling = tokenizer_->token(token);
  if (part_ == Part::Start) {
    const bool has_messages =
        spelling == "<|channel|>" && tokenizer_->id_of("<|message|>") && tokenizer_->id_of("<|end|>");
    part_ = has_messages ? Part::BeforeChannel : Part::Plain;
  }
  if (spelling == "<|channel>" || (spelling == "<|channel|>" && part_ == Part::BeforeChannel)) {
    part_ = Part::Channel;
    window_.clear();
  } else if (spelling == "<channel|>") {
    start_message("");
  } else if (part_ == Part::Channel) {
    const bool ends_name = spelling == "<|message|>" || tokenizer_->decode({&token, 1}).ends_with('\n');
    ends_name ? start_message(fmt::format("[{}] ", tokenizer_->decode(window_, true))) : window_.push_back(token);
  } else if (part_ == Part::Message && spelling == "<|end|>") {
    part_ = Part::BeforeChannel;
  } else if (part_ != Part::BeforeChannel && !spelling.empty() && !tokenizer_->is_special(token)) {
    add_text(token);
  } else if (spelling == "<think>" || spelling == "</think>") {
    hidden_tags_.emplace_back(shown_.size(), spelling == "<think>" ? "<think>" : "</think>");
  }
}

void AnswerText::start_message(std::string_view label) {
  while (!shown_.empty() && !shown_.ends_with("\n\n")) shown_ += '\n';
  shown_ += label;
  is_in_thought_ = label == "[analysis] " || label == "[thought] ";
  reply_start_ = fixed_size_ = shown_.size();
  context_size_ = 0;
  window_.clear();
  part_ = Part::Message;
}

void AnswerText::add_text(int32_t token) {
  window_.push_back(token);
  const std::string text = decode_whole_characters(*tokenizer_, window_);
  shown_.resize(fixed_size_);
  shown_.append(text, std::min(context_size_, text.size()));
  if (window_.size() >= 4 * kCharacterTokens) shorten_window();
}

/// To the tokens whose text may still change, and as many before them. It waits for a token that starts a character.
void AnswerText::shorten_window() {
  const std::span kept = std::span(window_).last(2 * kCharacterTokens);
  const std::string context = decode_whole_characters(*tokenizer_, kept.first(kCharacterTokens));
  const std::string text = decode_whole_characters(*tokenizer_, kept);
  if (!text.starts_with(context) || !reply().ends_with(text.substr(context.size()))) return;
  context_size_ = context.size();
  fixed_size_ = shown_.size() - (text.size() - context.size());
  window_.erase(window_.begin(), window_.end() - std::ssize(kept));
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
