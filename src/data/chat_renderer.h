#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/conversation.h"
#include "data/row_encoder.h"
#include "data/thinking.h"
#include "text/chat_template.h"

namespace burnish {

/// Renders chats with the template that a data set uses, so that nothing of them is lost. Threads may share it.
class ChatRenderer {
 public:
  ChatRenderer(const ChatFormat& format, const EncoderContext& context);

  /// The last answer's reasoning is always written, since the model must write it: under the name that the template
  /// reads, as a part of the content, or between the tags that the template cuts it from. Refuses a chat of which the
  /// template leaves out anything else but the reasoning of earlier answers. A last answer that only the next message
  /// would end gets that message's first token. The chat gets the `enable_thinking` that suits its last answers, if the
  /// template's default does not. Each image gets one placeholder, as in data/image_tokens.h.
  RenderedChat render(Conversation& conversation) const;

  const std::string& eos() const { return eos_; }

 private:
  struct Template {
    ChatTemplate compiled;
    std::string source;
    Thinking thinking{};
  };

  struct Loss {
    std::string name;  ///< For `may_drop`.
    std::string what;
  };

  struct Rendering {
    RenderedChat chat;
    std::optional<Loss> loss;
  };

  Template find_template(bool with_tools) const;
  void add_variable(const std::string& name, const Json& value);
  void add_terminator(const std::string& token);

  /// Makes the text before the last answers agree with the generation prompt.
  Rendering render_as_prompted(const Template& chosen, Conversation& conversation) const;
  /// Renames or moves what the template would otherwise leave out, where that helps.
  Rendering render_whole(const Template& chosen, Conversation& conversation) const;
  /// If the template fails on the chat, tries the other spellings of its roles and its calls.
  RenderedChat render_respelled(const ChatTemplate& chosen, Conversation& conversation) const;
  RenderedChat render_with(const ChatTemplate& chosen, const Conversation& conversation) const;
  std::optional<RenderedChat> with_reasoning(const Template& chosen, const Conversation& conversation) const;
  /// Mistral's templates read reasoning as a part of the content.
  std::optional<RenderedChat> with_thinking_parts(const Template& chosen, Conversation conversation) const;
  /// The first that `may_drop` does not accept.
  std::optional<Loss> find_loss(const Conversation& conversation, const RenderedChat& chat) const;
  std::string advice_on_template(const Conversation& conversation) const;

  ChatFormat format_;
  EncoderContext context_;
  Template template_;
  Template tool_template_;
  Json variables_;
  int64_t time_;
  std::string eos_;
  std::vector<std::string> special_tokens_;
};

}  // namespace burnish
