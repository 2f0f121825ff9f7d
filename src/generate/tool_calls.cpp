// The ways in which models call a tool:
//   <tool_call>{"name": "f", "arguments": {...}}</tool_call>                   Qwen, SmolLM3, Granite 4 and others
//   <tool_call><function=f><parameter=a>1</parameter></function></tool_call>  Qwen3.5
//   <tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>      GLM
//   <|tool_call>call:f{a:<|"|>text<|"|>}<tool_call|>                           Gemma 4
//   [TOOL_CALLS][{"name": "f", ...}]  or  [TOOL_CALLS]f[ARGS]{...}             Mistral
//   to=functions.f ... <|message|>{...}                                        gpt-oss
//   {"name": "f", "parameters": {...}}, perhaps in a list or after a token     Llama 3, Granite 3
#include "generate/tool_calls.h"

#include <algorithm>

#include "core/error.h"
#include "io/json_field.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view before(std::string_view text, std::string_view mark) { return text.substr(0, text.find(mark)); }

/// What follows each `mark`, up to the next.
std::vector<std::string_view> after_each(std::string_view text, std::string_view mark) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; (at = text.find(mark, at)) != kNowhere;)
    parts.push_back(before(text.substr(at += mark.size()), mark));
  return parts;
}

/// Gemma's keys have no quotes, and its texts have a token for them.
std::string as_json(std::string_view text) {
  constexpr std::string_view kQuote = "<|\"|>";
  std::string json;
  while (!text.empty()) {
    const bool is_text = text.starts_with(kQuote);
    const std::string_view word = is_text ? before(text.substr(kQuote.size()), kQuote)
                                          : text.substr(0, std::max<size_t>(1, text.find_first_of("{}[],:<")));
    text.remove_prefix(std::min(text.size(), word.size() + (is_text ? 2 * kQuote.size() : 0)));
    json += is_text || text.starts_with(':') ? Json(is_text ? word : trimmed(word)).dump() : std::string(word);
  }
  return json;
}

/// Its functions throw an InputError for anything that is no call.
class CallReader {
 public:
  explicit CallReader(std::span<const Json> tools) : tools_(tools) {}

  /// A call that is only drafted in a thought is none.
  CallingReply read(std::string_view whole) && {
    std::string_view text = without_thoughts(whole);
    const auto up_to = [&](std::string_view mark) {
      return whole.substr(0, text.data() - whole.data() + text.find(mark));
    };
    std::string_view content;
    if (text.find("<tool_call>") != kNowhere) {
      content = up_to("<tool_call>");
      for (const std::string_view part : after_each(text, "<tool_call>")) {
        const std::string_view call = trimmed(before(part, "</tool_call>"));
        call.starts_with('{') ? add_json(call) : add_tagged(call);
      }
    } else if (text.find("<|tool_call>call:") != kNowhere) {
      for (const std::string_view call : after_each(text, "<|tool_call>call:")) {
        const std::string_view name = before(call, "{");
        add(name, parse_json(as_json(before(call.substr(name.size()), "<tool_call|>")), ""));
      }
    } else if (text.find("[TOOL_CALLS]") != kNowhere) {
      content = up_to("[TOOL_CALLS]");
      for (const std::string_view call : after_each(text, "[TOOL_CALLS]")) {
        const std::vector<std::string_view> arguments = after_each(call, "[ARGS]");
        arguments.empty() ? add_json(call) : add(trimmed(before(call, "[")), parse_json(arguments[0], ""));
      }
    } else if (const auto calls = after_each(text, "to=functions."); !calls.empty()) {
      const std::vector<std::string_view> messages = after_each(calls.back(), "<|message|>");
      if (messages.empty()) return {};
      add(calls.back().substr(0, calls.back().find_first_of(" <")), parse_json(before(messages[0], "<|call|>"), ""));
    } else {
      text = trimmed(text);
      for (const std::string_view token : {"<|python_tag|>", "<|tool_call|>"}) {
        if (text.starts_with(token)) text.remove_prefix(token.size());
      }
      add_json(text);
    }
    return {std::string(trimmed(content)), std::move(calls_)};
  }

 private:
  JsonField function_named(std::string_view name) const {
    for (const Json& tool : tools_) {
      const JsonField given(tool, "");
      const JsonField function = given["function"] ? given["function"] : given;
      if (function["name"].string_or("") == name) return function;
    }
    refuse("no such tool");
  }

  void add(std::string_view name, const Json& arguments) {
    function_named(name);
    JsonField(arguments, "").members();  // Refuses anything but an object.
    calls_.push_back({std::string(name), arguments.dump()});
  }

  void add_json(std::string_view text) {
    const Json json = parse_json(text, "");
    const JsonField given(json, "");
    for (const JsonField& call : given.is<Json::Array>() ? given.items() : std::vector{given}) {
      const JsonField arguments = call["arguments"].is_missing() ? call["parameters"] : call["arguments"];
      add(call["name"].string(), arguments.is<std::string>() ? parse_json(arguments.string(), "") : arguments.json());
    }
  }

  /// A value has no quotes, so only its schema says whether it is text.
  void add_tagged(std::string_view text) {
    constexpr std::string_view kFunction = "<function=";
    const bool is_qwens = text.starts_with(kFunction);
    const std::string_view name = is_qwens ? before(text.substr(kFunction.size()), ">") : trimmed(before(text, "<"));
    const JsonField schemas = function_named(name)["parameters"]["properties"];
    Json::Object arguments;
    for (const std::string_view part : after_each(text, is_qwens ? "<parameter=" : "<arg_key>")) {
      const std::string_view key = part.substr(0, part.find_first_of("<>"));
      const std::string_view opening = is_qwens ? ">" : "<arg_value>";
      const size_t end = part.find(is_qwens ? "</parameter>" : "</arg_value>");
      if (end == kNowhere || part.find(opening) > end) refuse("a value is not whole");
      std::string_view value = part.substr(0, end).substr(part.find(opening) + opening.size());
      if (is_qwens && value.starts_with('\n')) value.remove_prefix(1);
      if (is_qwens && value.ends_with('\n')) value.remove_suffix(1);
      const JsonField type = schemas[key]["type"];
      arguments.emplace_back(key, type.is<std::string>() && type.string() == "string" ? Json(value) : typed(value));
    }
    add(name, arguments);
  }

  static Json typed(std::string_view value) try {
    return value == "True" || value == "False" ? Json(value == "True") : parse_json(value, "");
  } catch (const InputError&) {
    return value;
  }

  std::span<const Json> tools_;
  std::vector<ToolCall> calls_;
};

}  // namespace

CallingReply read_tool_calls(std::string_view text, std::span<const Json> tools) try {
  return CallReader(tools).read(text);
} catch (const InputError&) {
  return {};
}

}  // namespace burnish
