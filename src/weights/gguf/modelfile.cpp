#include "weights/gguf/modelfile.h"

#include <algorithm>
#include <initializer_list>
#include <iomanip>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "platform/files.h"
#include "text/chat_template.h"

namespace burnish::gguf {
namespace {

constexpr std::string_view kUnfinished = "# Add a TEMPLATE, and then remove the # from the next line.\n# ";
constexpr std::string_view kOverruled =
    "# Ollama ignores this TEMPLATE. For raw prompts, remove the # from the next line.\n# ";
constexpr std::string_view kLikewise = "# For images, remove it from the next line too.\n# ";

struct Message {
  std::string_view role;
  std::string_view content;
};

// No template's own text holds these.
constexpr Message kSystem{"system", "Qz0x"};
constexpr Message kQuestion{"user", "Qz1x"};
constexpr Message kAnswer{"assistant", "Qz2x"};
constexpr Message kLater{"user", "Qz3x"};

/// The texts before, between and after the contents of the questions and answers. The system's stays in them.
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
    if (message.role == kSystem.role) continue;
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

std::string with_system_text(std::string gap, std::string_view system) {
  std::string text;
  for (size_t place = 0; (place = gap.find(kSystem.content)) != std::string::npos;
       gap.erase(0, place + kSystem.content.size()))
    text += fmt::format("{}{{{{ {} }}}}", literal(gap.substr(0, place)), system);
  return text + literal(gap);
}

/// `system` is the name of that variable where the text stands.
std::string either(const std::string& with_system, const std::string& without, std::string_view system) {
  if (with_system == without) return literal(without);
  return fmt::format("{{{{ if {} }}}}{}{{{{ else }}}}{}{{{{ end }}}}", system, with_system_text(with_system, system),
                     literal(without));
}

/// What the first FROM of that kind names.
std::string source_in(std::string_view text, bool is_projector) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // A byte-order mark.
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    std::string name;
    std::istringstream(line) >> word >> std::quoted(name);
    if (name.starts_with("./")) name.erase(0, 2);
    if ((word == "FROM" || word == "from") && name.starts_with(kProjectorPrefix) == is_projector) return name;
  }
  return "";
}

}  // namespace

std::optional<std::string> go_template(const TemplateSource& source, const TokenizerFiles& files, int64_t time) {
  const Json variables = files.special_tokens();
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
  Gaps ends = gaps_of({kSystem, kQuestion});
  if (ends.empty()) ends = {fmt::format("{}{}\n\n", head, kSystem.content), tail};
  Gaps system = gaps_of({kSystem, kQuestion, kAnswer, kLater});
  if (system.empty() || system.front() != ends.front() || system.back() != ends.back()) system = plain;
  return either(ends.front(), head, ".System") +
         R"({{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }})" +
         either(system[1], to_answer, "$.System") + "{{ .Content }}" + either(system[2], to_question, "$.System") +
         "{{ end }}{{ end }}" + either(ends.back(), tail, ".System");
}

std::string model_of_modelfile(std::string_view text) { return source_in(text, false); }

std::string projector_of_modelfile(std::string_view text) { return source_in(text, true); }

bool Modelfile::has_all_of(const std::filesystem::path& file) const {
  const auto settings_in = [](std::string lines) {
    for (const std::string_view warning : {kUnfinished, kOverruled, kLikewise}) {
      if (lines.starts_with(warning)) lines.erase(0, warning.size());
      while (lines.starts_with("FROM ./") || lines.starts_with("ADAPTER ./"))
        lines.erase(0, std::min(lines.find('\n'), lines.size() - 1) + 1);
    }
    return lines;
  };
  std::error_code missing;
  return std::filesystem::is_regular_file(file, missing) && settings_in(read_file(file)) == settings_in(text());
}

std::string Modelfile::text() const {
  // Without a template Ollama would guess one, so such a file must not work as it is.
  const std::string_view warning = !prompt_template ? kUnfinished : (is_overruled ? kOverruled : "");
  std::string lines = fmt::format("{}FROM ./{}\n", warning, model);
  if (!projector.empty()) lines += fmt::format("{}FROM ./{}\n", warning.empty() ? "" : kLikewise, projector);
  if (!adapter.empty()) lines += fmt::format("ADAPTER ./{}\n", adapter);
  if (prompt_template) lines += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", *prompt_template);
  for (const std::string& stop : stops) {
    // A Modelfile has no escapes. Such a token still ends the answer, by its id in the model's file.
    if (stop.find_first_of("\"\r\n") == std::string::npos) lines += fmt::format("PARAMETER stop \"{}\"\n", stop);
  }
  return lines;
}

}  // namespace burnish::gguf
