#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "session/chat_model.h"

namespace burnish::serve {

inline constexpr int64_t kMostChoices = 32;
/// Of a request, beside its images.
inline constexpr size_t kMostTextBytes = size_t{4} << 20;

/// No token is longer than this on average, so a longer text is refused before it is tokenised.
inline constexpr size_t kMostBytesPerToken = 64;

/// What the template wrote of a chat with images.
struct UnopenedChat {
  std::string text;
  std::vector<GivenImage> images;
};

/// A request for completions, checked and tokenised.
struct CompletionRequest {
  bool is_chat = false;
  std::vector<std::vector<int32_t>> prompts;
  UnopenedChat unopened;  ///< If it has images, it stands for the prompt until an ImageReader has opened them.
  OwnedImages images;
  size_t choices_each = 1;
  Json tools;  ///< Null unless the answers may call some.
  AnswerOptions options;
  std::optional<uint64_t> seed;
  bool streams = false;
  bool streams_usage = false;

  size_t choices() const { return prompts.size() * choices_each; }
};

/// Refuses a chat that has more than the context could hold of bytes beside its images.
void check_chat_size(size_t bytes, int64_t context);
void check_prompt(std::span<const int32_t> prompt, int64_t context);

/// Throws an InputError for a request that is wrong, or that asks for something which would not be honoured.
CompletionRequest read_request(const JsonField& body, bool is_chat, ChatModel& model);

}  // namespace burnish::serve
