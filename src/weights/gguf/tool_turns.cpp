#include "weights/gguf/tool_turns.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/chat_template.h"

namespace burnish::gguf {
namespace {

/// Starts every text of the trial chats, and none of a template's own.
constexpr std::string_view kMark = "Qz0";
constexpr JsonIndent kIndents[] = {kWithSpaces, kWithoutSpaces, 2, 4};

// A chat has a letter for each message: a Question, an Answer, a Call, Two calls, Words and then a call, or a Result.
constexpr std::string_view kPlainChats[] = {"Q", "QAQ", "QAQAQ"};
constexpr std::string_view kChatsWithCalls[] = {"QCR", "QCRAQ", "QCRCR", "QAQCRAQCR"};
constexpr std::string_view kRareChats[] = {"QTRRAQTRR", "QWRWRAQWR", "QCRQCRQ", "QCQCQ", "QQ",  "QAAQ",
                                           "QARQ",      "QACR",      "QR",      "QCRR",  "QCAQ"};

bool replace_all(std::string& text, std::string_view old, std::string_view now) {
  bool found = false;
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += now.size(), found = true)
    text.replace(at, old.size(), now);
  return found;
}

std::string spelled(const Json& json, JsonIndent indent) {
  std::string text = json.dump(indent);
  if (indent != kWithSpaces) return text;
  replace_all(text, ",\n", ", ");
  std::erase(text, '\n');
  return text;
}

/// Its keys are in no order that a template could give them itself, and its text shows any escaping.
Json trial_tool(int index, bool is_wrapped) {
  const Json property = Json::Object{{"description", "\"<é>\""}, {"type", "string"}};
  const Json parameters = Json::Object{{"required", Json::Array{"b"}},
                                       {"type", "object"},
                                       {"properties", Json::Object{{"b", property}, {"a", property}}}};
  const Json function =
      Json::Object{{"name", fmt::format("{}f{}", kMark, index)}, {"description", "é"}, {"parameters", parameters}};
  return is_wrapped ? Json::Object{{"type", "function"}, {"function", function}} : function;
}

Json trial_arguments() { return Json::Object{{"b", fmt::format("{}\"<é>", kMark)}, {"a", Json::Array{1, true}}}; }

class TurnFinder {
 public:
  TurnFinder(const TemplateSource& plain, const TemplateSource& with_tools, const TokenizerFiles& files,
             bool is_wrapped, int64_t time)
      : plain_(plain.text, plain.name),
        with_tools_(with_tools.text, with_tools.name),
        variables_(files.special_tokens()),
        is_wrapped_(is_wrapped),
        time_(time) {
    const std::vector<int32_t>& before = files.tokenizer().frame().before;
    if (!before.empty()) bos_ = files.tokenizer().token(before.front());
  }

  ToolTurns find() {
    const std::string offered = text_of(chat_of("Q"), 2);
    turns_.takes_tools = offered.find(fmt::format("{}f0", kMark)) != std::string::npos;
    if (!find_list_of_tools(offered)) {
      turns_.refusal = "does not write tools as JSON";
    } else if (!find_form_of_calls()) {
      turns_.refusal = "does not write a call's arguments as JSON, which is all that Ollama reads";
    } else if (!find_gaps()) {
      turns_.refusal = "writes more than fixed texts around tools, calls and results";
    } else if (!find_call_tag()) {
      turns_.refusal = "writes calls that Ollama would not find in an answer";
    }
    return std::move(turns_);
  }

 private:
  struct Chat {
    Json::Array messages;
    std::vector<std::pair<Part, std::string>> parts;  ///< As the template should write them.
  };

  Chat chat_of(std::string_view letters, bool has_system = false) const {
    Chat chat;
    if (has_system) chat.messages.emplace_back(Json::Object{{"role", "system"}, {"content", ToolTurns::kSystem}});
    const auto add = [&](Part part) {
      return chat.parts.emplace_back(part, fmt::format("{}p{:02}", kMark, chat.parts.size())).second;
    };
    const std::string id = fmt::format("{}callid", kMark);  // Mistral's have nine characters.
    for (const char letter : letters) {
      Json message = Json::Object{{"role", "assistant"}, {"content", ""}};
      if (letter == 'Q') message = Json::Object{{"role", "user"}, {"content", add(Part::Question)}};
      if (letter == 'A' || letter == 'W') message.set("content", add(Part::Answer));
      if (letter == 'W' && turns_.drops_text_before_calls) chat.parts.pop_back();
      if (letter == 'R') {
        message = Json::Object{{"role", "tool"}, {"content", add(Part::Result) + '\\'}, {"tool_call_id", id}};
        std::string& written = chat.parts.back().second += '\\';
        if (turns_.quotes_results) written = Json(written).dump();
      }
      Json::Array calls;
      for (int left = letter == 'T' ? 2 : static_cast<int>(letter == 'C' || letter == 'W'); left > 0; --left) {
        const Json function = Json::Object{{"name", add(Part::Name)}, {"arguments", trial_arguments()}};
        chat.parts.emplace_back(Part::Arguments, spelled(trial_arguments(), turns_.argument_indent));
        calls.emplace_back(Json::Object{{"id", id}, {"type", "function"}, {"function", function}});
      }
      if (!calls.empty()) message.set("tool_calls", std::move(calls));
      chat.messages.push_back(std::move(message));
    }
    return chat;
  }

  /// Empty if the template rejects the chat.
  std::string text_of(const Chat& chat, int tool_count) const {
    Json::Array list;
    list.reserve(tool_count);
    for (int i = 0; i < tool_count; ++i) list.push_back(trial_tool(i, is_wrapped_));
    const Json tools = std::move(list);
    try {
      const std::string text = (tool_count > 0 ? with_tools_ : plain_)
                                   .render({.messages = chat.messages,
                                            .tools = tool_count > 0 ? &tools : nullptr,
                                            .variables = &variables_,
                                            .add_generation_prompt = true,
                                            .time = time_})
                                   .text;
      return text.substr(text.starts_with(bos_) ? bos_.size() : 0);
    } catch (const InputError&) {
      return "";
    }
  }

  std::string tool_text(int index) const { return spelled(trial_tool(index, is_wrapped_), turns_.tool_indent); }

  bool find_list_of_tools(const std::string& text) {
    for (const JsonIndent indent : kIndents) {
      turns_.tool_indent = indent;
      const size_t first = text.find(tool_text(0));
      const size_t second = text.find(tool_text(1), first);
      if (second == std::string::npos) continue;
      const size_t end = first + tool_text(0).size();
      turns_.between_tools = text.substr(end, second - end);
      return true;
    }
    return false;
  }

  bool find_form_of_calls() {
    const std::string text = text_of(chat_of("QCR"), 1);
    const auto has = [&](const std::string& piece) { return text.find(piece) != std::string::npos; };
    turns_.quotes_results = has(Json(chat_of("QCR").parts.back().second).dump());
    const Chat worded = chat_of("QWR");
    const std::string with_words = text_of(worded, 1);
    turns_.drops_text_before_calls =
        !with_words.empty() && with_words.find(worded.parts[1].second) == std::string::npos;
    return std::ranges::any_of(kIndents, [&](JsonIndent indent) {
      turns_.argument_indent = indent;
      return has(spelled(trial_arguments(), indent));
    });
  }

  /// Adds the chat's gaps, unless it has no fixed ones or they differ from those known.
  bool learn(std::string_view letters, int tool_count, bool has_system) {
    Chat chat = chat_of(letters, has_system);
    std::string text = text_of(chat, tool_count);
    std::string tools;
    for (int i = 0; i < tool_count; ++i) tools += (i > 0 ? turns_.between_tools : "") + tool_text(i);
    if (tool_count > 0 && !replace_all(text, tools, ToolTurns::kTools)) return false;

    std::map<Joint, std::string> gaps = turns_.gaps;
    Joint joint{.has_tools = tool_count > 0, .has_system = has_system};
    chat.parts.emplace_back(Part::End, "");
    for (const auto& [part, written] : chat.parts) {
      const size_t place = part == Part::End ? text.size() : text.find(written);
      if (place == std::string::npos) return false;
      joint.to = part;
      std::string gap = text.substr(0, place);
      if (gaps.try_emplace(joint, gap).first->second != gap) return false;
      for (const std::string_view known : {ToolTurns::kSystem, ToolTurns::kTools}) replace_all(gap, known, "");
      if (gap.find(kMark) != std::string::npos) return false;
      text.erase(0, place + written.size());
      joint.from = part;
    }
    turns_.gaps = std::move(gaps);
    return true;
  }

  bool find_gaps() {
    for (const bool has_system : {false, true}) {
      for (const int tool_count : {0, 1, 3}) {
        const auto learns = [&](std::string_view letters) { return learn(letters, tool_count, has_system); };
        if (!std::ranges::all_of(kPlainChats, learns)) return false;
        if (!std::ranges::all_of(kChatsWithCalls, learns) && tool_count > 0) return false;
        std::ranges::for_each(kRareChats, learns);
      }
    }
    return true;
  }

  /// Ollama waits for the tag, and then takes the first tool's name and the first object. If the name is inside that
  /// object, the arguments must have one of two keys.
  bool find_call_tag() {
    const auto gap = [&](Part from, Part to) -> const std::string& { return turns_.gaps.at({from, to, true, false}); };
    const std::string& to_name = gap(Part::Question, Part::Name);
    std::string tag(std::ranges::mismatch(to_name, gap(Part::Question, Part::Answer)).in1, to_name.end());
    const size_t brace = tag.find('{');
    const bool is_inside = brace != std::string::npos;
    const bool is_named = tag.find("\"name\"", brace) != std::string::npos;
    if (is_inside) tag.erase(brace);
    tag.erase(0, tag.find_first_not_of(" \n"));
    tag.erase(tag.find_last_not_of(" \n") + 1);
    turns_.call_tag = tag;
    const std::string& to_arguments = gap(Part::Name, Part::Arguments);
    const auto has = [&](std::string_view piece) { return to_arguments.find(piece) != std::string::npos; };
    if (tag.find('"') != std::string::npos || has("{")) return false;
    return is_inside ? is_named && (has("\"arguments\"") || has("\"parameters\"")) : !tag.empty() && !has("\"");
  }

  ChatTemplate plain_;
  ChatTemplate with_tools_;
  Json variables_;
  bool is_wrapped_;
  int64_t time_;
  std::string bos_;
  ToolTurns turns_;
};

}  // namespace

ToolTurns find_tool_turns(const TemplateSource& plain, const TemplateSource& with_tools, const TokenizerFiles& files,
                          const ToolSpelling& spelling, int64_t time) {
  return TurnFinder(plain, with_tools, files, spelling.is_wrapped, time).find();
}

}  // namespace burnish::gguf
