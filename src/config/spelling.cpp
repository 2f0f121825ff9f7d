#include "config/spelling.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "config/keys.h"
#include "config/yaml.h"
#include "core/error.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kNoBreakSpace = "\u00a0";

/// Whether the line ends with `|` or `>`, so that those below it are the user's text.
bool opens_block(std::string_view line) {
  line = line.substr(0, line.find(" #"));
  line = line.substr(0, line.find_last_not_of(" \t\r\n+-0123456789") + 1);
  return line.ends_with(" |") || line.ends_with(" >");
}

std::string with_plain_spaces(std::string_view line, size_t tab_width) {
  std::string plain;
  const auto take_spaces = [&] {
    for (;; line.remove_prefix(line.starts_with(kNoBreakSpace) ? kNoBreakSpace.size() : 1)) {
      if (!line.starts_with('\t') && !line.starts_with(' ') && !line.starts_with(kNoBreakSpace)) return;
      plain.append(line.starts_with('\t') ? tab_width - plain.size() % tab_width : 1, ' ');
    }
  };
  const auto take = [&](size_t count) {
    plain += line.substr(0, count);
    line.remove_prefix(count);
    take_spaces();
  };
  take_spaces();
  if (line.starts_with('-')) take(1);
  const size_t colon = line.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_");
  if (colon != kNowhere && line.substr(colon).starts_with(":\u00a0")) take(colon + 1);
  return plain.append(line);
}

std::string with_plain_layout(std::string_view text, size_t tab_width) {
  std::string plain;
  size_t block_indent = kNowhere;  // Of the line that has opened a block of text.
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find_first_of("\r\n"), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    const bool is_blank = line.find_first_not_of(" \t\r\n") == kNowhere;
    if (block_indent != kNowhere && (is_blank || line.find_first_not_of(' ') > block_indent)) {
      plain += line;
      continue;
    }
    const std::string mended = with_plain_spaces(line, tab_width);
    block_indent = opens_block(mended) ? mended.find_first_not_of(' ') : kNowhere;
    plain += mended;
  }
  return plain;
}

bool passes(const ValueRule& rule, const Setting& value) {
  try {
    rule.check(value);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void respell_members(Setting& mapping, const std::vector<KeyFacts>& keys);

void respell_value(Setting& value, const ValueRule& rule) {
  const bool takes_words = rule.kind == ValueRule::Kind::Flag || !rule.words.empty();
  if (value.form == Setting::Form::Scalar && takes_words && !passes(rule, value)) {
    const Setting word{.form = value.form, .scalar = plain_word(value.scalar)};
    const bool has_digits_only = word.scalar.find_first_not_of("0123456789") == kNowhere;  // NFKC makes 102 of 10².
    if (!has_digits_only && passes(rule, word)) value.scalar = word.scalar;
  }
  if (rule.members == nullptr) return;
  const std::vector<KeyFacts> keys = rule.members();
  respell_members(value, keys);
  if (value.form != Setting::Form::List) return;
  for (Setting& item : value.children) respell_members(item, keys);
}

void respell_members(Setting& mapping, const std::vector<KeyFacts>& keys) {
  if (mapping.form != Setting::Form::Mapping) return;
  for (Setting& member : mapping.children) {
    const std::string name = plain_word(member.key);
    const auto key = std::ranges::find(keys, name, [](const KeyFacts& one) { return one.description.name; });
    if (key == keys.end()) continue;
    if (name != member.key && std::ranges::count(mapping.children, name, &Setting::key) == 0) member.key = name;
    respell_value(member, key->rule);
  }
}

}  // namespace

Setting parse_config(std::string_view text, const std::string& source) {
  const Bytes inner = without_fence(Bytes(std::string(text)), source);
  const std::string usual = with_plain_layout(inner.view(), 4);
  if (inner.view().find('\t') == kNowhere) return parse_yaml(usual, source);
  std::optional<Setting> meaning;
  for (const size_t tab_width : {2, 4, 8}) {
    std::optional<Setting> reading;
    try {
      reading = parse_yaml(with_plain_layout(inner.view(), tab_width), source);
    } catch (const InputError&) {
      continue;
    }
    if (meaning && meaning->json() != reading->json())
      refuse("{}: its meaning depends on how wide a tab is; indent with spaces alone", source);
    meaning = std::move(reading);
  }
  return meaning ? std::move(*meaning) : parse_yaml(usual, source);
}

void respell(Setting& config) { respell_members(config, {key_table().begin(), key_table().end()}); }

}  // namespace burnish
