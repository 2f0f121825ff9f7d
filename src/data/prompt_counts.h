#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "text/tool_habits.h"

namespace burnish {

/// How many rows were prompted in each way. Plain texts and tokenised rows count as none.
struct PromptCounts {
  int64_t chats = 0;         ///< Through a chat template.
  int64_t instructions = 0;  ///< Alpaca, or a `type` mapping.
  int64_t with_input = 0;    ///< Of those, the ones that used `format` rather than `no_input_format`.
  int64_t texts = 0;         ///< A prompt that is tokenised with its answer, without a template.
  int64_t with_system = 0;   ///< Instructions and texts with a system text of the row's own.
  int64_t revised = 0;       ///< Rows that may have other ids or labels than in a checkpoint of format 1.
  /// Chats by {name, value as JSON} of their own `chat_template_kwargs`. Only the first kMostValues are counted.
  std::map<std::pair<std::string, std::string>, int64_t> variables{};
  ToolHabits tool_habits{};

  static constexpr size_t kMostValues = 1000;
  static constexpr int64_t PromptCounts::* kMembers[] = {&PromptCounts::chats,       &PromptCounts::instructions,
                                                         &PromptCounts::with_input,  &PromptCounts::texts,
                                                         &PromptCounts::with_system, &PromptCounts::revised};

  PromptCounts& operator+=(const PromptCounts& other) {
    for (const auto member : kMembers) this->*member += other.*member;
    for (const auto& [setting, rows] : other.variables) {
      if (variables.size() < kMostValues || variables.contains(setting)) variables[setting] += rows;
    }
    add_tool_habits(other.tool_habits, tool_habits);
    return *this;
  }
};

}  // namespace burnish
