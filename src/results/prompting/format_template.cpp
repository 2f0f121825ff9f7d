#include "results/prompting/format_template.h"

#include <initializer_list>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "data/format_string.h"

namespace burnish {
namespace {

/// {a field of a format string, the Jinja expression that fills it}.
using Fields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

constexpr std::string_view kContent = "message['content']";

/// A Jinja expression for a Python format string.
std::string expression_of(std::string_view text, Fields fields) {
  std::vector<std::string_view> names;
  for (const auto& field : fields) names.push_back(field.first);
  const FormatString format(text, names, "the data set's format");
  std::vector<std::string> terms;
  for (const FormatString::Piece& piece : format.pieces()) {
    if (!piece.literal.empty()) terms.push_back(jinja_literal(piece.literal));
    if (piece.field >= 0) terms.emplace_back(std::data(fields)[piece.field].second);
  }
  return terms.empty() ? "\"\"" : fmt::format("{}", fmt::join(terms, " + "));
}

/// A format string's text before its first field, and after its last.
std::pair<std::string, std::string> ends_of(std::string_view text) {
  const FormatString format(text, "the data set's format");
  return {format.pieces().front().literal, format.pieces().back().literal};
}

std::string either(std::string_view condition, std::string_view then, std::string_view otherwise) {
  return fmt::format("(({}) if {} else ({}))", then, condition, otherwise);
}

/// The expressions may use `system`, which is the first message's text if it has that role.
struct Parts {
  std::string default_system;
  std::string start;
  std::string prompt;
  std::string answer{kContent};
};

std::string template_from(const Parts& parts) {
  return fmt::format(R"({{%- set system = messages[0]['content'] if messages[0]['role'] == 'system' else {} %}}
{{{{- {} }}}}
{{%- for message in messages %}}
    {{%- if message['role'] == 'user' %}}
        {{{{- {} }}}}
    {{%- elif message['role'] == 'assistant' %}}
        {{%- set answer = {} %}}
        {{{{- answer if answer.endswith(eos_token) else answer + eos_token }}}}
    {{%- endif %}}
{{%- endfor %}}
)",
                     jinja_literal(parts.default_system), parts.start, parts.prompt, parts.answer);
}

}  // namespace

std::string jinja_literal(const Json& value) {
  std::vector<std::string> items;
  if (const auto* list = value.get_if<Json::Array>()) {
    for (const Json& item : *list) items.push_back(jinja_literal(item));
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
  if (const auto* members = value.get_if<Json::Object>()) {
    for (const auto& [name, member] : *members) items.push_back(jinja_literal(name) + ": " + jinja_literal(member));
    return fmt::format("{{ {} }}", fmt::join(items, ", "));
  }
  return value.is_null() ? "none" : value.dump();
}

std::string template_of(const InstructionFormat& format, InstructionRoles roles) {
  std::string prompt = expression_of(format.no_input_format, {{"instruction", kContent}});
  if (roles == InstructionRoles::SystemIsInstruction) {
    const std::string fixed = jinja_literal(format.system_prompt);
    const std::string with_input = expression_of(format.format, {{"instruction", "system"}, {"input", kContent}});
    return template_from(
        {.start = expression_of(format.system_prompt.empty() ? "" : format.system_format, {{"system", fixed}}),
         .prompt = either("system", with_input, prompt)});
  }
  if (roles == InstructionRoles::UserHasBoth) {
    const auto [before, after] = ends_of(format.format);
    prompt = fmt::format("{} + {} + {}", jinja_literal(before), kContent, jinja_literal(after));
  }
  return template_from({.default_system = format.system_prompt,
                        .start = either("system", expression_of(format.system_format, {{"system", "system"}}), "\"\""),
                        .prompt = prompt});
}

bool formats_have_same_ends(const InstructionFormat& format) {
  return ends_of(format.format) == ends_of(format.no_input_format);
}

std::string template_of(const TextPreferenceFormat& format, bool drops_space) {
  const std::string prompt_format = format.prompt_format.empty() ? "{prompt}" : format.prompt_format;
  const std::string prompt = expression_of(prompt_format, {{"prompt", kContent}, {"system", "system"}});
  // Where the format has no place for a system text, that goes first rather than being lost.
  const bool has_place = !format.system_format.empty() || prompt_format.find("{system}") != std::string::npos;
  const std::string start = expression_of(has_place ? format.system_format : "{system}\n\n", {{"system", "system"}});
  const std::string& answer = format.answers.is_paired ? format.chosen_format : format.completion_format;
  return template_from({.start = either("system", start, "\"\""),
                        .prompt = drops_space ? fmt::format("({}).rstrip(' ')", prompt) : prompt,
                        .answer = answer.empty()
                                      ? std::string(kContent)
                                      : expression_of(answer, {{"chosen", kContent}, {"completion", kContent}})});
}

}  // namespace burnish
