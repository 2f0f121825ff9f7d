#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"

namespace burnish {

/// Bytes [begin, end) of a rendered chat.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool empty() const { return begin == end; }
  bool operator==(const ByteRange&) const = default;
};

/// Bytes that the template took from the values of one message, its role and name aside.
struct MessageSpan {
  ByteRange bytes;
  size_t message = 0;
};

/// Where one message stands in a rendered chat. Both ranges are empty if the template leaves the message out. The
/// ranges of different turns never overlap.
struct ChatTurn {
  /// What the speaker says: content, reasoning and tool calls with the template's text around them, such as <think>.
  /// It excludes the role header and the terminator.
  ByteRange body{};
  /// The special token that closes the turn, such as <|im_end|>. An answer without a usual one ends with the token that
  /// opens the next message, such as GLM's <|user|>. Empty if the template writes neither.
  ByteRange terminator{};
};

/// Text of a message that is not in the rendered chat or, of an answer, not in its turn's body.
struct Omission {
  size_t message = 0;
  std::string property;   ///< Such as `content` or `tool_calls`.
  size_t characters = 0;  ///< As count_visible counts them.
};

/// The characters other than white space, which templates trim freely.
size_t count_visible(std::string_view text);

struct RenderedChat {
  std::string text;
  std::vector<MessageSpan> spans;  ///< In the order of the text.
  std::vector<ChatTurn> turns;     ///< One for each message.
  std::vector<Omission> omissions;
  /// If not, the body of an answer starts at its first value, and lacks what the template writes before that.
  bool knows_answer_header = false;
};

/// Everything is borrowed for the length of the call.
struct ChatRequest {
  /// A list of objects: `role`, `content`, and whatever else the template reads, such as `tool_calls`.
  const Json& messages;
  /// A list of function schemas, or null.
  const Json* tools = nullptr;
  /// An object of further variables (`bos_token`, `eos_token`, `enable_thinking`), or null.
  const Json* variables = nullptr;
  bool add_generation_prompt = false;
  /// What `strftime_now` reports, in seconds since 1970, UTC.
  int64_t time = 0;
  /// The tokens that can close a turn: give all the tokenizer's special tokens. The variable `eos_token` always counts.
  std::span<const std::string> special_tokens{};
  bool may_end_at_next_message = true;  ///< See ChatTurn::terminator.
};

/// A Jinja chat template, rendered as transformers renders it. Copies are cheap, and any number of threads may render
/// at once.
class ChatTemplate {
 public:
  /// `name` starts every error message: usually a path. Throws an InputError with the line of a syntax error.
  ChatTemplate(std::string_view source, std::string name);

  /// Throws an InputError with the template's line if the template rejects the chat, fails or exceeds a limit.
  RenderedChat render(const ChatRequest& request) const;

  /// The terminator that the chat's last message, an answer, would have if a question or its tools' result followed.
  /// Empty if it would have none. It is what a model must write where the template stops short of it.
  std::string awaited_terminator(const ChatRequest& request) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// The source of the built-in template that the setting `chat_template: <name>` selects, if there is one.
std::optional<std::string_view> named_chat_template(std::string_view name);

/// Every name that named_chat_template knows, sorted.
std::vector<std::string_view> chat_template_names();

}  // namespace burnish
