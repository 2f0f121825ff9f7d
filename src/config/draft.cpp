#include "config/draft.h"

#include <algorithm>
#include <cctype>
#include <tuple>
#include <utility>

#include "config/overrides.h"
#include "core/error.h"
#include "io/json.h"

namespace burnish {
namespace {

constexpr std::string_view kDataset = "datasets.0.";
constexpr std::string_view kPath = "datasets.0.path";

bool is_plain(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._/-+").find(static_cast<char>(c)) != std::string_view::npos;
  });
}

/// As in an override, a value that starts with [ or { is YAML, unless it is Jinja or the key takes only text.
std::string as_yaml(std::string_view key, const std::string& value) {
  const bool is_jinja = value.starts_with("{{") || value.starts_with("{%") || value.starts_with("{#");
  const bool is_nested = (value.starts_with('[') || value.starts_with('{')) && !is_jinja && !takes_only_text(key);
  return is_nested || (is_plain(value) && value != "-") ? value : Json(value).dump();
}

/// A shell passes `\n` on as two characters. In the texts of `type: columns` it means what it does in a config's
/// quotes.
std::string with_line_breaks(std::string_view key, std::string value) {
  if (key != "datasets.0.system" && key != "datasets.0.user" && key != "datasets.0.assistant") return value;
  for (size_t at = 0; (at = value.find("\\n", at)) != std::string::npos;) value.replace(at, 2, "\n");
  return value;
}

}  // namespace

Draft::Draft(std::span<const Override> given) {
  for (const auto& [key, value] : given) {
    const bool is_datasets = key.starts_with(kDataset);
    if (key == "base_model" || key == "datasets" || key == kPath)
      refuse("command line: `{}` is set by the model and the data that follow `init`; remove it", key);
    if (!is_plain(key) || key.find('.', is_datasets ? kDataset.size() : 0) != std::string::npos)
      refuse("command line: `{}` cannot be set here; give the whole key, as in --special-tokens '{{pad_token: x}}'",
             key);
    if (is_given(key)) refuse("command line: `{}` is set twice; remove one", key);
    lines_.push_back({.key = key,
                      .value = value == "null" ? "" : with_line_breaks(key, value),
                      .group = is_datasets ? kDataGroup : kLastGroup,
                      .is_given = true});
  }
}

const Draft::Line* Draft::given(std::string_view key) const {
  const auto line = std::ranges::find(lines_, key, &Line::key);
  return line != lines_.end() && line->is_given ? &*line : nullptr;
}

bool Draft::is_given(std::string_view key) const { return given(key) != nullptr; }

bool Draft::is_unset(std::string_view key) const { return is_given(key) && given(key)->value.empty(); }

void Draft::set(int group, std::string_view key, std::string value, std::string comment) {
  auto line = std::ranges::find(lines_, key, &Line::key);
  if (line == lines_.end()) line = lines_.insert(lines_.end(), {.key = std::string(key)});
  line->group = group;
  if (line->is_given) return;
  line->value = std::move(value);
  line->comment = std::move(comment);
}

std::string Draft::text() const {
  std::vector<const Line*> order;
  for (const Line& line : lines_) {
    if (!line.value.empty()) order.push_back(&line);
  }
  std::ranges::sort(order, {}, [](const Line* line) {
    return std::tuple(line->group, line->key != kPath, !line->key.starts_with(kDataset), line);
  });
  std::string text;
  for (size_t i = 0; i < order.size(); ++i) {
    const Line& line = *order[i];
    if (i > 0 && line.group != order[i - 1]->group) text += '\n';
    if (line.key == kPath) text += "datasets:\n";
    const std::string key = line.key.starts_with(kDataset)
                                ? (line.key == kPath ? "  - " : "    ") + line.key.substr(kDataset.size())
                                : line.key;
    const std::string setting = fmt::format("{}: {}", key, as_yaml(line.key, line.value));
    text += line.comment.empty() ? setting + '\n' : fmt::format("{:<26}  # {}\n", setting, line.comment);
  }
  return text;
}

}  // namespace burnish
