// Ollama reads a request's tools into fixed fields and sorted maps, and so forgets how they were written. These find
// out how the chats of training wrote them, so that a template can write them the same way again.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "text/tool_habits.h"

namespace burnish {

/// Of one chat, as its template gets it. `tools` may be null.
ToolHabits tool_habits_of(const Json& tools, const Json& messages);

Json to_json(const ToolHabits& habits);

struct ToolSpelling {
  using Keys = std::vector<std::string_view>;
  /// By shape: for each member in turn, its place among the sorted names. A shape is the length of the function's name,
  /// and each sorted name's length and first byte, as "8,4:70,5:75". Members of any other shape are sorted.
  using Orders = std::map<std::string, std::vector<uint8_t>>;

  /// Empty, or what in the chats cannot be written again, as in "use `default`".
  std::string loss;
  bool is_wrapped = true;  ///< A tool has a `type` and a `function`, rather than being the function itself.
  Keys of_tool = {"type", "function"};
  Keys of_function = {"name", "description", "parameters"};
  Keys of_parameters = {"type", "properties", "required", "items", "$defs"};
  Keys of_property = {"type", "description", "items", "enum", "anyOf", "properties", "required"};
  Orders properties;
  Orders arguments;
};

/// Where the habits say nothing, it is the usual spelling.
ToolSpelling spelling_of(const ToolHabits& habits);

}  // namespace burnish
