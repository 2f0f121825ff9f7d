// Other trainers' and vendors' ways to write a chat, rewritten as OpenAI's messages.
#pragma once

#include <string_view>

#include "io/json_field.h"

namespace burnish {

/// The value itself or, if it is a string, the JSON that the string spells: tools that need one schema store it so.
Json unquoted(const JsonField& field);

/// Rewrites what it knows in a list of messages, and leaves the rest as it is:
///
///   {"human": ..., "assistant": ...}    ms-swift's exchanges
///   {"role": "tool_call"}               ms-swift's calls, which join the answer before them
///   "function_call": {...}              OpenAI's earlier form of a call
///   "refusal": "..."                    OpenAI's place for an answer that declines
///   "content": [{"type": ...}]          reasoning, calls and results as blocks, from Anthropic and LlamaFactory
///   "parts": [...]                      Gemini's texts, images, calls and results, and its role `model`
///   "tool_responses": [...]             Gemma's results, within the answer that calls for them and before its text
///
/// Reasoning goes under `thinking_key`.
Json in_usual_dialect(const JsonField& messages, std::string_view thinking_key);

/// The messages of a `history`: a list of pairs of a question and its answer, or of messages. It may be blank.
Json::Array history_messages(const JsonField& history);

/// Whether the row's `contents` are messages with `parts`.
bool is_gemini_chat(const JsonField& row);

}  // namespace burnish
