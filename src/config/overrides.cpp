#include "config/overrides.h"

#include <algorithm>

#include "config/keys.h"
#include "config/yaml.h"
#include "core/error.h"

namespace burnish {
namespace {

using Form = Setting::Form;

constexpr int64_t kMostNesting = 8;

/// The member or item of `parent` that one part of a dotted key names. A missing member is added.
Setting& child_of(Setting& parent, const std::string& name, const std::string& place) {
  if (parent.form == Form::List) {
    for (size_t i = 0; i < parent.children.size(); ++i) {
      if (name == std::to_string(i)) return parent.children[i];
    }
    refuse("{}: `{}` has no entry `{}`; its {} entries count from 0", place, parent.path, name, parent.children.size());
  }
  if (parent.form == Form::Scalar) refuse("{}: `{}` has no parts; set it as a whole", place, parent.path);
  parent.form = Form::Mapping;
  const auto found = std::ranges::find(parent.children, name, &Setting::key);
  if (found != parent.children.end()) return *found;
  parent.children.push_back(
      {.key = name, .path = parent.path.empty() ? name : parent.path + "." + name, .place = place});
  return parent.children.back();
}

/// The values that one part of a dotted key takes, given those of its parent.
ValueRule rule_of_child(const ValueRule& parent, std::string_view name) {
  if (parent.kind == ValueRule::Kind::Texts) return rule::kText;
  if (parent.members == nullptr) return rule::kAny;
  if (parent.kind == ValueRule::Kind::List) return rule::mapping_of(parent.members);
  for (const KeyFacts& key : parent.members()) {
    if (key.description.name == name) return key.rule;
  }
  return rule::kAny;
}

std::vector<KeyFacts> top_level_facts() { return {key_table().begin(), key_table().end()}; }

Setting parse_value(const std::string& text, const std::string& path, bool is_text, const std::string& place) {
  if (text.empty() || text == "null") return {.path = path};
  const bool is_jinja = text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  const bool looks_like_yaml = text.starts_with('[') || (text.starts_with('{') && !is_jinja);
  if (looks_like_yaml && !is_text) return parse_yaml(text, place, path);
  return {.form = Form::Scalar, .path = path, .scalar = text};
}

}  // namespace

bool takes_only_text(std::string_view key) {
  ValueRule values = rule::mapping_of(top_level_facts);
  for (size_t first = 0, end = 0; first <= key.size(); first = end + 1) {
    end = std::min(key.find('.', first), key.size());
    values = rule_of_child(values, key.substr(first, end - first));
  }
  return values.kind == ValueRule::Kind::Text;
}

void apply_overrides(std::span<const Override> overrides, Setting& config, const std::string& place) {
  for (const auto& [key, value] : overrides) {
    if (std::ranges::count(overrides, key, &Override::key) > 1) refuse("{}: `{}` is set twice; remove one", place, key);
    if (key.empty() || std::ranges::count(key, '.') > kMostNesting) refuse("{}: `{}` is not a key", place, key);
    Setting* target = &config;
    for (size_t first = 0; first <= key.size();) {
      const size_t end = std::min(key.find('.', first), key.size());
      target = &child_of(*target, key.substr(first, end - first), place);
      first = end + 1;
    }
    Setting replacement = parse_value(value, target->path, takes_only_text(key), place);
    replacement.key = target->key;
    replacement.place = place;
    *target = std::move(replacement);
  }
}

}  // namespace burnish
