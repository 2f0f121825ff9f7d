#pragma once

#include <string>

#include "weights/gguf/tool_turns.h"

namespace burnish::gguf {

/// A Go template that writes chats with tools in this way, and from which Ollama learns how a call starts.
std::string go_template_with_tools(const ToolTurns& turns, const ToolSpelling& spelling);

}  // namespace burnish::gguf
