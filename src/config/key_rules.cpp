#include "config/key_rules.h"

#include <algorithm>

#include "config/faults.h"

namespace burnish {

void ValueRule::check(const Setting& value) const {
  const std::vector<std::string_view> choices = split_words(words);
  if (value.form == Setting::Form::Scalar && std::ranges::count(choices, value.scalar) > 0) return;
  if (may_be_false && value.is_off()) return;
  switch (kind) {
    case Kind::Any:
      break;
    case Kind::Flag:
      value.boolean();
      break;
    case Kind::Whole:
      value.integer_in(static_cast<int64_t>(least), static_cast<int64_t>(most));
      break;
    case Kind::Number:
      value.number_in(least, most);
      break;
    case Kind::Positive:
      value.positive_number();
      break;
    case Kind::Size:
      value.bytes();
      break;
    case Kind::Text:
      value.text();
      break;
    case Kind::Texts:
      value.texts();
      break;
    case Kind::Word:
      value.one_of(choices);
      break;
    case Kind::List:
      value.items();
      break;
    case Kind::Mapping:
      if (value.form == Setting::Form::Scalar && !choices.empty()) value.one_of(choices);
      value.members();
      break;
  }
}

void refuse_other_members(const Setting& mapping, std::span<const KeyFacts> known) {
  std::vector<std::string_view> names;
  for (const KeyFacts& key : known) names.push_back(key.description.name);
  Faults faults;
  for (const Setting& member : mapping.members()) {
    if (member.is_unset() || std::ranges::count(names, member.key) > 0) continue;
    faults.passes([&] {
      if (!nearest_word(member.key, names).empty()) member.reject_as_unknown(names);
      if (!member.is_off()) member.reject("is not supported here; remove it");
    });
  }
  faults.refuse_any();
}

std::vector<std::string_view> split_words(std::string_view words) {
  std::vector<std::string_view> list;
  while (!words.empty()) {
    list.push_back(words.substr(0, words.find(' ')));
    words.remove_prefix(std::min(list.back().size() + 1, words.size()));
  }
  return list;
}

}  // namespace burnish
