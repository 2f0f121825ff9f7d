// Many templates end the generation prompt inside a thought, or after an empty one, as `enable_thinking` says. Their
// text for a finished chat takes no account of that, so a model could be trained on one prompt and given another.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/conversation.h"
#include "text/chat_template.h"

namespace burnish {

inline constexpr std::string_view kThinkingSwitch = "enable_thinking";

/// How a format writes reasoning within an answer's text: opening, lead, REASONING, a line's end, closing, gap.
struct ThoughtMarks {
  std::string_view opening;
  std::string_view lead;
  std::string_view closing;
  std::string_view gap;
};

inline constexpr ThoughtMarks kThinkTags{"<think>", "\n", "</think>", "\n\n"};
inline constexpr ThoughtMarks kThoughtMarks[] = {kThinkTags, {"<|channel>", "thought\n", "<channel|>", ""}};

/// Those that a template's source has, or null.
const ThoughtMarks* find_thought_marks(std::string_view source);

/// What one template does about thoughts. A chat's last round is all that follows its last question.
class Thinking {
 public:
  Thinking() = default;
  /// `variables` are those of every chat.
  Thinking(const ChatTemplate& compiled, std::string_view source, const Json& variables);

  /// Whether the template would take <think> tags in an answer's content for part of the answer.
  bool wants_reasoning_apart() const { return wants_reasoning_apart_; }

  /// Whether the last round has reasoning, if nobody has set the switch and it cannot be left to its default: the
  /// prompt would open a thought that the answers lack, or the default is off, which llama.cpp does not respect.
  std::optional<bool> switch_for(const Conversation& conversation, const RenderedChat& chat) const;

  /// If the last round has no trace of the thought that ends its prompt, puts that before its first answer, which then
  /// closes it if it is open. Returns whether it did.
  bool add_prompts_thought(const Conversation& conversation, RenderedChat& chat) const;

  /// Takes an empty thought that the prompt supplies out of the last turn's body.
  void skip_prompts_thought(const Conversation& conversation, RenderedChat& chat) const;

 private:
  /// The generation prompt from its first mark on. Empty if it has none.
  struct PromptEnd {
    std::string text;
    bool is_closed = false;

    bool is_open() const { return !text.empty() && !is_closed; }
  };

  PromptEnd end_of(std::string_view prompt) const;
  const PromptEnd& prompt_end_of(const Conversation& conversation) const;
  bool has_thought(std::string_view body) const;

  const ThoughtMarks* marks_ = nullptr;
  bool is_set_ = false;  ///< The switch is among the variables of every chat.
  bool is_off_by_default_ = false;
  bool wants_reasoning_apart_ = false;
  PromptEnd usual_;
  PromptEnd if_on_;
  PromptEnd if_off_;
};

}  // namespace burnish
