#pragma once

#include <string>
#include <vector>

#include "text/chat_template.h"
#include "text/jinja/text.h"
#include "text/marked_messages.h"

// From the origin of each byte of a rendered chat to the body and terminator of each turn.
//
// The bytes that belong to a message are its values and what the template wrote while it looped over that message:
//
//   <|im_start|>assistant\n   <think>\nREASONING\n</think>\n\nCONTENT   <|im_end|>   \n
//   header                    body                                      terminator
//
// Only the template's own bytes are ever taken for a header or a terminator, so nothing in a message can imitate one.
namespace burnish {

/// A template's output, which knows the message that wrote each byte.
class ChatText {
 public:
  ChatText(const jinja::Text& text, const MarkedMessages& messages) : text_(text), messages_(messages) {}

  std::string_view view() const { return text_.view(); }
  size_t size() const { return text_.size(); }
  jinja::Origin origin(size_t at) const { return messages_.by_message(text_.origin(at)); }

 private:
  jinja::Text text_;
  const MarkedMessages& messages_;
};

/// What a template writes around a plain answer.
struct AnswerFrame {
  std::string header;   ///< The start of an answer's bytes that the generation prompt also supplies.
  std::string closing;  ///< What follows the content.
  bool is_known = false;
};

/// Reads the frame off the rendering of a chat that ends with user, assistant, user and the generation prompt.
/// `answer` is the index of the assistant's message. The frame is not known if any of the contents is left out.
AnswerFrame find_answer_frame(const ChatText& text, size_t answer);

std::vector<MessageSpan> find_message_spans(const ChatText& text);

std::vector<ChatTurn> find_turns(jinja::Workspace& work, const ChatText& text, const AnswerFrame& frame,
                                 const ChatRequest& request);

}  // namespace burnish
