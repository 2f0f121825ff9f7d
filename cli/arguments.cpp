#include "arguments.h"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "burnish/error.h"

namespace burnish::cli {
namespace {

enum class Value : uint8_t { Never, Always, IfTruthValue, IfAny };

/// Whether an option takes the next word as its value.
Value value_rule(std::string_view name, std::span<const Option> options) {
  if (const auto own = std::ranges::find(options, name, &Option::name); own != options.end()) {
    return own->value.empty() ? Value::Never : Value::Always;
  }
  const std::vector<KeyDescription> keys = config_keys();
  const auto key = std::ranges::find(keys, name, &KeyDescription::name);
  if (key == keys.end() || key->treatment != KeyTreatment::Honoured) return Value::IfAny;
  return key->is_flag ? Value::IfTruthValue : Value::Always;
}

bool takes(Value rule, std::string_view word) {
  constexpr std::string_view kTruthValues[] = {"true", "True", "yes", "false", "False", "no", "auto"};
  if (rule == Value::Never || word.starts_with("--")) return false;
  if (rule == Value::IfTruthValue) return std::ranges::count(kTruthValues, word) > 0;
  return rule == Value::Always || !(word.ends_with(".yml") || word.ends_with(".yaml"));
}

template <typename Number>
Number parse(std::string_view name, const std::string& text, std::string_view wanted) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  throw InputError(fmt::format("{} must be {}, but is `{}`", as_option(name), wanted, text));
}

}  // namespace

Arguments::Arguments(std::span<const std::string> words, std::span<const Option> options) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-')) {
      files_.push_back(word);
      continue;
    }
    if (!word.starts_with("--")) throw InputError(fmt::format("{} is not an option; options start with --", word));
    const size_t equals = word.find('=');
    Override option{.key = with_underscores(word.substr(0, equals).substr(2)), .value = "true"};
    const Value rule = value_rule(option.key, options);
    if (equals != std::string::npos) {
      if (rule == Value::Never) throw InputError(as_option(option.key) + " takes no value");
      option.value = word.substr(equals + 1);
    } else if (option.key.starts_with("no_")) {
      option = {.key = option.key.substr(3), .value = "false"};
      if (value_rule(option.key, options) == Value::Always)
        throw InputError(as_option(option.key) + " is not a switch, so it has no --no- form");
    } else if (i + 1 < words.size() && takes(rule, words[i + 1])) {
      option.value = words[++i];
    } else if (rule == Value::Always) {
      throw InputError(fmt::format("{0} needs a value, as in {0}=VALUE", word));
    }
    const auto own = std::ranges::find(options, option.key, &Option::name);
    if (text(option.key) && !own->repeats) throw InputError(as_option(option.key) + " is given twice; remove one");
    (own != options.end() ? own_ : overrides_).push_back(option);
  }
}

bool Arguments::is_on(std::string_view name) const { return text(name) == "true"; }

std::optional<std::string> Arguments::text(std::string_view name) const {
  const auto found = std::ranges::find(own_, name, &Override::key);
  return found == own_.end() ? std::nullopt : std::optional(found->value);
}

std::vector<std::string> Arguments::texts(std::string_view name) const {
  std::vector<std::string> values;
  for (const Override& option : own_) {
    if (option.key == name) values.push_back(option.value);
  }
  return values;
}

std::string Arguments::required_text(std::string_view name) const {
  if (const auto value = text(name)) return *value;
  throw InputError(as_option(name) + " is missing; --help describes it");
}

int64_t Arguments::integer(std::string_view name, int64_t fallback) const {
  return text(name) ? parse<int64_t>(name, required_text(name), "a whole number") : fallback;
}

double Arguments::number(std::string_view name, double fallback) const {
  return text(name) ? parse<double>(name, required_text(name), "a number") : fallback;
}

ConfigSource Arguments::config() const {
  if (files_.empty()) throw InputError("the config is missing; name a YAML file after the command");
  if (files_.size() > 1) {
    throw InputError(fmt::format("both `{}` and `{}` are given as the config; name one", files_[0], files_[1]));
  }
  return {.file = files_[0], .overrides = overrides_};
}

std::string Arguments::operand(std::string_view kind) const {
  if (files_.size() != 1 || !overrides_.empty())
    throw InputError(fmt::format("this command takes one {}, and no options", kind));
  return files_[0];
}

void Arguments::refuse_config() const {
  if (files_.empty() && overrides_.empty()) return;
  const std::string word = overrides_.empty() ? files_[0] : as_option(overrides_[0].key);
  throw InputError(word + " is not an option of this command; --help lists them");
}

std::string with_underscores(std::string_view name) {
  std::string changed(name);
  std::ranges::replace(changed, '-', '_');
  return changed;
}

std::string as_option(std::string_view name) {
  std::string option = "--" + std::string(name);
  std::ranges::replace(option, '_', '-');
  return option;
}

}  // namespace burnish::cli
