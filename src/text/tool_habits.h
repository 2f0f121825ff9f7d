#pragma once

#include <cstddef>
#include <iterator>
#include <set>
#include <string>

namespace burnish {

/// How chats write their tools and calls: short facts, with none of the chats' text, that text/tool_spelling.h finds
/// and reads. The habits of several chats are the union of their sets.
using ToolHabits = std::set<std::string>;

/// A set of this size may have lost its last facts.
inline constexpr size_t kMostToolHabits = 500;

inline void add_tool_habits(const ToolHabits& more, ToolHabits& habits) {
  habits.insert(more.begin(), more.end());
  while (habits.size() > kMostToolHabits) habits.erase(std::prev(habits.end()));
}

}  // namespace burnish
