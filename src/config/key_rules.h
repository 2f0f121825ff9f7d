// What a row of a key table is. Checking, reading, `--help`, the docs and the JSON schema all come from such rows.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "burnish/config.h"
#include "config/setting.h"

namespace burnish {

struct KeyFacts;

/// The values that a key takes.
struct ValueRule {
  enum class Kind : uint8_t { Any, Flag, Whole, Number, Positive, Size, Text, Texts, Word, List, Mapping };

  Kind kind = Kind::Any;
  double least = 0;  ///< Of a Whole or a Number.
  double most = 0;
  std::string_view words;  ///< Separated by spaces: all that a Word may be, or what another kind may be instead.
  bool may_be_false = false;
  std::vector<KeyFacts> (*members)() = nullptr;  ///< Of a Mapping, or of each entry of a List, if they are fixed.

  constexpr ValueRule or_words(std::string_view others) const {
    ValueRule rule = *this;
    rule.words = others;
    return rule;
  }
  constexpr ValueRule or_false() const {
    ValueRule rule = *this;
    rule.may_be_false = true;
    return rule;
  }

  /// Throws an InputError unless the value, which is set, is one of these. Members are left to the key's reader.
  void check(const Setting& value) const;
};

namespace rule {

constexpr ValueRule kAny{};
constexpr ValueRule kFlag{.kind = ValueRule::Kind::Flag};
constexpr ValueRule kPositive{.kind = ValueRule::Kind::Positive};
constexpr ValueRule kSize{.kind = ValueRule::Kind::Size};
constexpr ValueRule kText{.kind = ValueRule::Kind::Text};
constexpr ValueRule kTexts{.kind = ValueRule::Kind::Texts};
constexpr ValueRule kList{.kind = ValueRule::Kind::List};
constexpr ValueRule kMapping{.kind = ValueRule::Kind::Mapping};

constexpr ValueRule whole(double least, double most) { return {ValueRule::Kind::Whole, least, most}; }
constexpr ValueRule number(double least, double most) { return {ValueRule::Kind::Number, least, most}; }
constexpr ValueRule word(std::string_view words) { return {.kind = ValueRule::Kind::Word, .words = words}; }
constexpr ValueRule mapping_of(decltype(ValueRule::members) members) {
  return {.kind = ValueRule::Kind::Mapping, .members = members};
}
constexpr ValueRule list_of(decltype(ValueRule::members) members) {
  return {.kind = ValueRule::Kind::List, .members = members};
}

}  // namespace rule

struct KeyFacts {
  KeyDescription description;
  ValueRule rule;
};

/// A key of the mapping that describes a Target.
template <typename Target>
struct KeyOf : KeyFacts {
  /// Stores a value that is set and has passed the rule. May be null.
  using Reader = void (*)(const Setting& value, Target& target);
  Reader read;

  constexpr KeyOf(const KeyFacts& facts, Reader reader) : KeyFacts(facts), read(reader) {}

  /// An honoured key.
  constexpr KeyOf(std::string_view name, ValueRule values, std::string_view fallback, std::string_view text,
                  Reader reader = nullptr)
      : KeyOf({{.name = name, .is_flag = values.kind == ValueRule::Kind::Flag, .default_value = fallback, .text = text},
               values},
              reader) {}

  void apply(const Setting& value, Target& target) const {
    rule.check(value);
    if (read != nullptr) read(value, target);
  }
};

/// Applies each key of the table that the mapping sets, in the table's order.
template <typename Target, size_t Count>
void apply_keys(const KeyOf<Target> (&table)[Count], const Setting& mapping, Target& target) {
  for (const KeyOf<Target>& key : table) {
    if (const Setting* value = mapping.find(key.description.name)) key.apply(*value, target);
  }
}

template <const auto& Table>
std::vector<KeyFacts> facts_of() {
  return {std::begin(Table), std::end(Table)};
}

/// Refuses a member that is none of `known` if it looks like a slip for one, or asks for something.
void refuse_other_members(const Setting& mapping, std::span<const KeyFacts> known);

std::vector<std::string_view> split_words(std::string_view words);

}  // namespace burnish
