#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace burnish {

/// The text of an answer as it grows, without special tokens. A token costs the same however long the answer is.
/// gpt-oss and Gemma 4 answer with several messages: each is shown after its channel's name, as in "[analysis] ", and
/// the last is the reply.
class AnswerText {
 public:
  /// The tokenizer must outlive this.
  explicit AnswerText(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  /// Before any token, for an answer that goes on from plain text. Some decoders drop the space that starts a text.
  void follow(std::span<const int32_t> prompt);
  void add(int32_t token);
  /// Nothing may be added afterwards.
  void cut(size_t size) { shown_.resize(size); }

  const std::string& shown() const { return shown_; }
  /// What a conversation keeps.
  std::string_view reply() const { return std::string_view(shown_).substr(std::min(reply_start_, shown_.size())); }
  /// The reply with its thoughts between `<think>` tags, even if those are special tokens. One also comes first if it
  /// starts inside a thought: one that the prompt opened, or a channel that was cut.
  std::string reply_to(std::span<const int32_t> prompt) const;
  bool has_channels() const { return part_ != Part::Start && part_ != Part::Plain; }

 private:
  enum class Part : uint8_t { Start, Plain, BeforeChannel, Channel, Message };

  void start_message(std::string_view label);
  void add_text(int32_t token);
  void shorten_window();

  const Tokenizer* tokenizer_;
  Part part_ = Part::Start;
  std::string shown_;
  size_t reply_start_ = 0;
  bool is_in_thought_ = false;                                    ///< Whether the latest message is one.
  std::vector<std::pair<size_t, std::string_view>> hidden_tags_;  ///< With their places in `shown_`.
  /// The latest tokens. A token's text depends on its neighbours, so they are decoded together.
  std::vector<int32_t> window_;
  size_t context_size_ = 0;  ///< So much of the window's text is there only for the sake of the rest.
  size_t fixed_size_ = 0;    ///< Of `shown_`, up to where that rest starts.
};

/// How much of a growing text is settled: not an unfinished character, nor what may become one of `stops`.
size_t settled_size(std::string_view text, std::span<const std::string> stops);

}  // namespace burnish
