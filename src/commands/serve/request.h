#pragma once

#include <optional>
#include <vector>

#include "session/chat_model.h"

namespace burnish::serve {

inline constexpr int64_t kMostChoices = 32;

/// A request for completions, checked and tokenised.
/// No token is longer than this on average, so a longer text is refused before it is tokenised.
inline constexpr size_t kMostBytesPerToken = 64;

struct CompletionRequest {
  bool is_chat = false;
  std::vector<std::vector<int32_t>> prompts;
  size_t choices_each = 1;
  Json tools;  ///< Null unless the answers may call some.
  AnswerOptions options;
  std::optional<uint64_t> seed;
  bool streams = false;
  bool streams_usage = false;

  size_t choices() const { return prompts.size() * choices_each; }
};

/// Throws an InputError for a request that is wrong, or that asks for something which would not be honoured.
CompletionRequest read_request(const JsonField& body, bool is_chat, ChatModel& model);

}  // namespace burnish::serve
