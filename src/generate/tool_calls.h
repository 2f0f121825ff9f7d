#pragma once

#include <span>
#include <string>
#include <vector>

#include "burnish/generation.h"
#include "io/json.h"

namespace burnish {

struct CallingReply {
  std::string content;  ///< What precedes the calls.
  std::vector<ToolCall> calls;
};

/// Reads the calls in an answer's text, which still has its special tokens but for the one that ended it. `tools` are
/// function schemas, as OpenAI's. There are no calls unless all are well formed, and each names one of the tools.
CallingReply read_tool_calls(std::string_view text, std::span<const Json> tools);

}  // namespace burnish
