#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace burnish {

/// How each token is chosen. These act as in transformers, and in its order: the penalty, the temperature, `top_k`,
/// `top_p` and `min_p`.
struct Sampling {
  double temperature = 0;  ///< 0 takes the likeliest token.
  int64_t top_k = 0;       ///< 0 keeps all.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;  ///< On every token of the text so far.
};

struct AnswerOptions {
  int64_t max_new_tokens = 1024;
  std::vector<std::string> stop{};  ///< The answer ends before any of these texts.
  Sampling sampling{};
};

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object.
};

struct Answer {
  enum class Ending : uint8_t { StopToken, StopText, MaxNewTokens, FullContext, Interrupted };

  std::string text;             ///< Without special tokens.
  std::vector<int32_t> tokens;  ///< All that were chosen, a stop token too.
  Ending ending = Ending::StopToken;
  std::vector<ToolCall> tool_calls{};  ///< Those in the text, if a Chat has tools.
};

}  // namespace burnish
