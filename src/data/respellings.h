// Other ways to put the same chat, for a template that rejects it or loses some of it as it is.
#pragma once

#include <optional>

#include "data/conversation.h"
#include "text/chat_template.h"

namespace burnish {

size_t count_calls(const Json& message);

/// OpenAI's newer name for the system, which few templates know, gives way to the older. False if there is none.
bool rename_developer(Conversation& conversation);

/// Turns the calls' arguments into strings of JSON, as DeepSeek's templates need them. False if there are none to turn.
bool quote_arguments(Conversation& conversation);

/// Likewise for tools' results that are objects or lists, on which Gemma 4's templates fail.
bool quote_results(Conversation& conversation);

/// Reasoning in <think> tags at the start of an answer becomes its `reasoning_content`.
void take_out_reasoning(Conversation& conversation);

/// Gemma 4's templates write an answer's text after the results of its calls. Here each answer that has both becomes
/// two messages, with the text first. Nothing if there is none.
std::optional<Conversation> with_calls_apart(const Conversation& conversation);

/// Makes a rendering of that into one of `conversation`. False unless the halves of each answer adjoin.
bool join_calls(const Conversation& conversation, RenderedChat& chat);

}  // namespace burnish
