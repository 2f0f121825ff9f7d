#pragma once

#include <string>
#include <vector>

#include "text/chat_template.h"
#include "text/jinja/text.h"

// From the origin of each byte of a rendered chat to the body and terminator of each turn.
//
// The bytes that belong to a message are its values and what the template wrote while it looped over that message:
//
//   <|im_start|>assistant\n   <think>\nREASONING\n</think>\n\nCONTENT   <|im_end|>   \n
//   header                    body                                      terminator
//
// Only the template's own bytes are ever taken for a header or a terminator, so nothing in a message can imitate one.
namespace burnish {

/// What a template writes around a plain answer.
struct AnswerFrame {
  std::string header;   ///< The start of an answer's bytes that the generation prompt also supplies.
  std::string closing;  ///< What follows the content.
  bool is_known = false;
};

/// Reads the frame off the rendering of a chat that ends with user, assistant, user and the generation prompt.
/// `answer` is the index of the assistant's message. The frame is not known if any of the contents is left out.
AnswerFrame find_answer_frame(const jinja::Text& text, size_t answer);

std::vector<MessageSpan> find_message_spans(const jinja::Text& text);

std::vector<ChatTurn> find_turns(jinja::Workspace& work, const jinja::Text& text, const AnswerFrame& frame,
                                 const ChatRequest& request);

}  // namespace burnish
