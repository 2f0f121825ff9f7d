#include "export/modelfile.h"

#include <initializer_list>
#include <utility>

#include "core/error.h"
#include "text/chat_template.h"

namespace burnish::gguf {
namespace {

struct Message {
  std::string_view role;
  std::string_view content;
};

// No template's own text holds these.
constexpr Message kSystem{"system", "Qz0x"};
constexpr Message kQuestion{"user", "Qz1x"};
constexpr Message kAnswer{"assistant", "Qz2x"};
constexpr Message kLater{"user", "Qz3x"};

/// The texts before, between and after the messages' contents.
using Gaps = std::vector<std::string>;

/// Nothing if the template rejects the chat, or leaves out a message.
Gaps gaps_in(const ChatTemplate& chat, std::initializer_list<Message> messages, const Json& variables, int64_t time) {
  Json::Array list;
  for (const auto [role, content] : messages) list.emplace_back(Json::Object{{"role", role}, {"content", content}});
  std::string text;
  try {
    text = chat.render({.messages = list, .variables = &variables, .add_generation_prompt = true, .time = time}).text;
  } catch (const InputError&) {
    return {};
  }
  Gaps gaps;
  for (const Message& message : messages) {
    const size_t place = text.find(message.content);
    if (place == std::string::npos) return {};
    gaps.push_back(text.substr(0, place));
    text.erase(0, place + message.content.size());
  }
  gaps.push_back(text);
  return gaps;
}

/// Text that Go or the Modelfile's quotes would misread becomes a string constant.
std::string literal(const std::string& text) {
  return text.find_first_of("{\"\r") == std::string::npos ? text : fmt::format("{{{{ {} }}}}", Json(text).dump());
}

}  // namespace

std::optional<std::string> go_template(const TemplateSource& source, const TokenizerFiles& files,
                                       const Json::Object& settings, int64_t time) {
  Json variables = files.special_tokens();
  for (const auto& [name, value] : settings) variables.set(name, value);
  const ChatTemplate chat(source.text, source.name);
  const std::vector<int32_t>& before = files.tokenizer().frame().before;
  const std::string_view bos = before.empty() ? "" : files.tokenizer().token(before.front());
  const auto gaps_of = [&](std::initializer_list<Message> messages) {
    Gaps gaps = gaps_in(chat, messages, variables, time);
    if (!gaps.empty() && gaps.front().starts_with(bos)) gaps.front().erase(0, bos.size());
    return gaps;
  };

  const Gaps plain = gaps_of({kQuestion, kAnswer, kLater});
  if (plain.empty()) return std::nullopt;
  const std::string& head = plain[0];
  const std::string& to_answer = plain[1];
  const std::string& to_question = plain[2];
  const std::string& tail = plain[3];
  if (gaps_of({kQuestion}) != Gaps{head, tail} ||
      gaps_of({kQuestion, kAnswer, kLater, kAnswer, kQuestion}) !=
          Gaps{head, to_answer, to_question, to_answer, to_question, tail}) {
    return std::nullopt;
  }
  // A template that takes no system message gets it as the start of the first question.
  const Gaps system = gaps_of({kSystem, kQuestion});
  const std::string with_system =
      system.empty() ? literal(head) + "{{ .System }}\n\n" : literal(system[0]) + "{{ .System }}" + literal(system[1]);
  return "{{ if .System }}" + with_system + "{{ else }}" + literal(head) + "{{ end }}" +
         R"({{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }})" +
         literal(to_answer) + "{{ .Content }}" + literal(to_question) + "{{ end }}{{ end }}" + literal(tail);
}

std::string Modelfile::text() const {
  std::string lines = fmt::format("FROM ./{}\n", model);
  if (!adapter.empty()) lines += fmt::format("ADAPTER ./{}\n", adapter);
  if (prompt_template) lines += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", *prompt_template);
  for (const std::string& stop : stops) {
    // A Modelfile has no escapes. Such a token still ends the answer, by its id in the model's file.
    if (stop.find_first_of("\"\r\n") == std::string::npos) lines += fmt::format("PARAMETER stop \"{}\"\n", stop);
  }
  return lines;
}

}  // namespace burnish::gguf
