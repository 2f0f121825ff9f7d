// What a Jinja template writes around tools, calls and results, found by rendering some chats.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "text/tokenizer_files.h"
#include "text/tool_spelling.h"

namespace burnish::gguf {

/// A chat is a row of these, with a fixed text between any two.
enum class Part : uint8_t { Start, Question, Answer, Name, Arguments, Result, End };

struct Joint {
  Part from = Part::Start;
  Part to = Part::End;
  bool has_tools = false;
  bool has_system = false;

  auto operator<=>(const Joint&) const = default;
};

/// As Python writes JSON: without spaces, with them, or on lines with an indent above 0.
using JsonIndent = int;
inline constexpr JsonIndent kWithoutSpaces = -1;
inline constexpr JsonIndent kWithSpaces = 0;

struct ToolTurns {
  /// These stand in a gap for the system's text and for all the tools.
  static constexpr std::string_view kSystem = "Qz0s";
  static constexpr std::string_view kTools = "Qz0t";

  bool takes_tools = false;  ///< The template writes them in some way.
  std::string refusal;       ///< Empty, or what it does that Ollama cannot. The rest is then of no use.
  std::map<Joint, std::string> gaps;
  std::string between_tools;
  JsonIndent tool_indent = kWithSpaces;
  JsonIndent argument_indent = kWithSpaces;
  bool quotes_results = false;
  bool drops_text_before_calls = false;
  std::string call_tag;  ///< What an answer writes first of a call, up to any brace.
};

/// `plain` serves chats without tools. A BOS that the tokenizer adds is left out.
ToolTurns find_tool_turns(const TemplateSource& plain, const TemplateSource& with_tools, const TokenizerFiles& files,
                          const ToolSpelling& spelling, int64_t time);

}  // namespace burnish::gguf
