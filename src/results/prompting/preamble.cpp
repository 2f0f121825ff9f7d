// Each line ends with a tag or a comment, after which transformers, vLLM and llama.cpp all drop the line's end.
#include "results/prompting/preamble.h"

#include <algorithm>
#include <cctype>
#include <map>

#include <fmt/core.h>

#include "results/prompting/format_template.h"

namespace burnish {
namespace {

constexpr std::string_view kLineEnd = " %}{% endif %}{# As in training. #}\n";
constexpr std::string_view kStartComment = "{# The tokenizer added this in training. #}\n";
constexpr std::string_view kAssignment = " is not defined %}{% set ";

using Defaults = std::map<std::string, std::string>;  ///< Literals by their variables' names.

/// Removes the lines of with_defaults from the text's start.
Defaults take_defaults(std::string_view& text) {
  Defaults defaults;
  for (;;) {
    std::string_view line = text.substr(0, text.find('\n') + 1);
    if (!line.ends_with(kLineEnd) || line.find(kAssignment) == std::string_view::npos) return defaults;
    text.remove_prefix(line.size());
    line.remove_suffix(kLineEnd.size());
    line.remove_prefix(line.find(kAssignment) + kAssignment.size());
    const size_t equals = std::min(line.find(" = "), line.size());
    defaults.emplace(line.substr(0, equals), line.substr(std::min(equals + 3, line.size())));
  }
}

bool is_name(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) == 0 &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

/// Programs pass these with every request, as `none` if it has none.
bool belongs_to_request(std::string_view name) { return name == "tools" || name == "documents"; }

std::string line_of_default(std::string_view name, std::string_view literal) {
  const std::string if_none = belongs_to_request(name) ? fmt::format("not {} or ", name) : "";
  return fmt::format("{{% if {0}{1}{2}{1} = {3}{4}", if_none, name, kAssignment, literal, kLineEnd);
}

}  // namespace

std::string with_defaults(std::string_view text, const Json::Object& variables) {
  Defaults defaults = take_defaults(text);
  for (const auto& [name, value] : variables) {
    if (is_name(name) && text.find(name) != std::string_view::npos) defaults[name] = jinja_literal(value);
  }
  std::string lines;
  for (const auto& [name, literal] : defaults) lines += line_of_default(name, literal);
  return lines.append(text);
}

std::string with_fixed_defaults(std::string_view text) {
  std::string lines;
  for (const auto& [name, literal] : take_defaults(text))
    lines +=
        belongs_to_request(name) ? line_of_default(name, literal) : fmt::format("{{% set {} = {} %}}\n", name, literal);
  return lines.append(text);
}

std::string with_start(std::string_view text, std::string_view token, bool is_bare) {
  std::string_view body = text;
  take_defaults(body);
  std::string start = jinja_literal(token);
  if (is_bare)
    start = fmt::format("'' if {0} is string and {0}.startswith({1}) else {1}", "messages[0]['content']", start);
  return fmt::format("{}{{{{ {} }}}}{}{}", text.substr(0, text.size() - body.size()), start, kStartComment, body);
}

bool has_start(std::string_view text) { return text.find(kStartComment) != std::string_view::npos; }

}  // namespace burnish
