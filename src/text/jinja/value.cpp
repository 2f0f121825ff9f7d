#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

/// The depth of a container that holds `item`. Limiting it keeps comparing and printing within the stack.
int depth_around(const Value& item) {
  const int inner = item.list() != nullptr ? item.list()->depth : item.dict() != nullptr ? item.dict()->depth : 0;
  if (inner >= kMaxNesting) refuse("lists and dicts are nested more than {} deep", kMaxNesting);
  return inner + 1;
}

bool equal_dicts(Workspace& work, const Dict& left, const Dict& right) {
  return left.members.size() == right.members.size() && std::ranges::all_of(left.members, [&](const Member& member) {
           const Value* other = right.find(work, member.key);
           return other != nullptr && equal(work, member.value, *other);
         });
}

}  // namespace

std::optional<int64_t> Value::integer() const {
  if (is<int64_t>()) return std::get<int64_t>(value_);
  if (is<bool>()) return std::get<bool>(value_) ? 1 : 0;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (is<double>()) return std::get<double>(value_);
  if (const auto whole = integer()) return static_cast<double>(*whole);
  return std::nullopt;
}

const Text& Value::require_text() const {
  if (!is<Text>()) reject("take a string from");
  return *text();
}

const Dict& Value::require_dict() const {
  if (dict() == nullptr) reject("take keys and values from");
  return *dict();
}

int64_t Value::require_integer() const {
  if (!integer()) reject("take an integer from");
  return *integer();
}

double Value::require_number() const {
  if (!number()) reject("calculate with");
  return *number();
}

std::optional<std::string_view> Value::optional_text() const {
  if (is_missing()) return std::nullopt;
  return require_text().view();
}

bool Value::is_true() const {
  if (is<bool>()) return std::get<bool>(value_);
  if (is<Text>()) return !text()->empty();
  if (list() != nullptr) return !list()->items.empty() || list()->kind == List::Kind::Generator;
  if (dict() != nullptr) return !dict()->members.empty();
  return !is_missing() && number() != 0.0;
}

std::string_view Value::kind() const {
  static constexpr std::array<std::string_view, std::variant_size_v<decltype(value_)>> kKinds{
      "an undefined value", "none",   "a boolean",  "an integer", "a float", "a string", "a list", "a dict",
      "a namespace",        "a loop", "a function", "a macro"};
  return list() != nullptr && list()->kind == List::Kind::Generator ? "a generator" : kKinds[value_.index()];
}

void Value::reject(std::string_view action) const {
  const auto* undefined = get_if<Undefined>();
  if (undefined != nullptr && !undefined->name.empty()) refuse("`{:.80}` is undefined", undefined->name);
  refuse("cannot {} {}", action, kind());
}

const Value* Dict::find(Workspace& work, const Value& key) const {
  if (key.is<Text>()) return find(work, key.text()->view());
  const auto found = std::ranges::find_if(members, [&](const Member& member) { return equal(work, member.key, key); });
  return found == members.end() ? nullptr : &found->value;
}

const Value* Dict::find(Workspace& work, std::string_view key) const {
  work.charge_bytes(members.size() * (key.size() / 8 + 2));
  for (const Member& member : members) {
    if (member.key.is<Text>() && member.key.text()->view() == key) return &member.value;
  }
  return nullptr;
}

void Namespace::set(Workspace& work, std::string_view name, const Value& value) {
  if (const Value* earlier = Dict{.members = members}.find(work, name)) {
    *const_cast<Value*>(earlier) = value;  // It points into `members`.
    return;
  }
  std::vector<Member> grown(members.begin(), members.end());
  grown.push_back({.key = Text(name), .value = value});
  members = work.copy<Member>(grown);
}

Value make_list(Workspace& work, std::span<const Value> items, List::Kind kind, Origin origin) {
  List list{.items = work.copy(items), .kind = kind, .origin = origin};
  for (const Value& item : items) list.depth = std::max(list.depth, depth_around(item));
  return work.make(list);
}

Value make_dict(Workspace& work, std::span<const Member> members, Origin origin) {
  auto* kept = work.allocate<Member>(members.size());
  Dict dict{.members = {kept, size_t{0}}, .origin = origin};
  for (const Member& member : members) {
    dict.depth = std::max({dict.depth, depth_around(member.key), depth_around(member.value)});
    if (const Value* earlier = dict.find(work, member.key)) {
      *const_cast<Value*>(earlier) = member.value;  // It points into `kept`.
    } else {
      std::construct_at(kept + dict.members.size(), member);
      dict.members = {kept, dict.members.size() + 1};
    }
  }
  return work.make(dict);
}

Value from_json(Workspace& work, const Json& json, Origin origin) {
  if (const auto* string = json.get_if<std::string>()) return Text(*string, origin);
  if (const auto* boolean = json.get_if<bool>()) return *boolean;
  if (const auto* integer = json.get_if<int64_t>()) return *integer;
  if (const auto* number = json.get_if<double>()) return *number;
  if (const auto* array = json.get_if<Json::Array>()) {
    std::vector<Value> items;
    items.reserve(array->size());
    for (const Json& item : *array) items.push_back(from_json(work, item, origin));
    return make_list(work, items, List::Kind::List, origin);
  }
  if (const auto* object = json.get_if<Json::Object>()) {
    std::vector<Member> members;
    members.reserve(object->size());
    for (const auto& [key, value] : *object) members.push_back({Text(key, origin), from_json(work, value, origin)});
    return make_dict(work, members, origin);
  }
  return None{};
}

std::span<const Value> items_of(Workspace& work, const Value& value) {
  if (value.is<Undefined>()) return {};
  if (const List* list = value.list()) {
    work.charge(list->items.size());
    return list->items;
  }
  if (value.dict() == nullptr && !value.is<Text>()) value.reject("loop over");
  const size_t count = length_of(work, value);
  auto* items = work.allocate<Value>(count);
  for (size_t index = 0, offset = 0; index < count; ++index) {
    if (const Text* text = value.text()) {
      const size_t size = first_code_point(text->view().substr(offset)).size;
      std::construct_at(items + index, text->substr(offset, size));
      offset += size;
    } else {
      std::construct_at(items + index, value.dict()->members[index].key);
    }
  }
  return {items, count};
}

Value pairs_of(Workspace& work, const Dict& dict) {
  std::vector<Value> pairs;
  pairs.reserve(dict.members.size());
  for (const Member& member : dict.members) {
    pairs.push_back(make_list(work, std::array{member.key, member.value}, List::Kind::Tuple, dict.origin));
  }
  return make_list(work, pairs);
}

size_t length_of(Workspace& work, const Value& value) {
  if (value.is<Undefined>()) return 0;
  if (value.dict() != nullptr) return value.dict()->members.size();
  if (value.list() != nullptr && value.list()->kind != List::Kind::Generator) return value.list()->items.size();
  if (!value.is<Text>()) value.reject("take the length of");
  work.charge_bytes(value.text()->size());
  return count_code_points(value.text()->view());
}

bool equal(Workspace& work, const Value& left, const Value& right) {
  work.charge();
  if (left.is<Text>() && right.is<Text>()) {
    if (left.text()->size() != right.text()->size()) return false;
    work.charge_bytes(left.text()->size());
    return left.text()->view() == right.text()->view();
  }
  if (left.integer() && right.integer()) return left.integer() == right.integer();
  if (left.number()) return left.number() == right.number();
  if (left.list() != nullptr && right.list() != nullptr) {
    return left.list()->kind == right.list()->kind &&
           std::ranges::equal(left.list()->items, right.list()->items,
                              [&](const Value& a, const Value& b) { return equal(work, a, b); });
  }
  if (left.dict() != nullptr && right.dict() != nullptr) return equal_dicts(work, *left.dict(), *right.dict());
  if (left.is<Namespace*>() && right.is<Namespace*>()) return *left.get_if<Namespace*>() == *right.get_if<Namespace*>();
  return left.is_missing() && right.is_missing() && left.is<None>() == right.is<None>();
}

bool less(Workspace& work, const Value& left, const Value& right) {
  work.charge();
  if (left.integer() && right.integer()) return left.integer() < right.integer();
  if (left.number() && right.number()) return left.number() < right.number();
  if (left.is<Text>() && right.is<Text>()) {
    work.charge_bytes(std::min(left.text()->size(), right.text()->size()));
    return left.text()->view() < right.text()->view();
  }
  if (left.list() != nullptr && right.list() != nullptr) {
    const auto [a, b] = std::ranges::mismatch(left.list()->items, right.list()->items,
                                              [&](const Value& x, const Value& y) { return equal(work, x, y); });
    return b != right.list()->items.end() && (a == left.list()->items.end() || less(work, *a, *b));
  }
  if (left.is<Undefined>()) left.reject("order");
  right.reject(fmt::format("order {} and", left.kind()));
}

}  // namespace burnish::jinja
