// The filters that take lists and dicts.

#include <list>
#include <vector>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace burnish::jinja {
namespace {

Value make_generator(Workspace& work, std::span<const Value> items) {
  return make_list(work, items, List::Kind::Generator);
}

/// Each item as a value, under the key by which it is sorted or compared.
std::list<Member> keyed_items(Workspace& work, const Value& subject, const Value& path, const Value& case_sensitive) {
  std::list<Member> keyed;
  for (const Value& item : items_of(work, subject)) {
    work.charge(16);
    const Value key = get_path(work, item, path);
    const bool folds = key.is<Text>() && !case_sensitive.is_true();
    keyed.push_back({.key = folds ? change_case(work, *key.text(), Case::Lower) : key, .value = item});
  }
  return keyed;
}

/// Sorting a std::list is stable, and safe with keys that have no order, such as NaN.
Value sorted(Workspace& work, std::list<Member> keyed, bool descends) {
  keyed.sort(
      [&](const Member& a, const Member& b) { return descends ? less(work, b.key, a.key) : less(work, a.key, b.key); });
  std::vector<Value> items;
  items.reserve(keyed.size());
  for (const Member& member : keyed) items.push_back(member.value);
  return make_list(work, items);
}

/// The call of the filter or test that the positional argument `index` names, with the arguments after it.
Call inner_call(const Call& call, size_t index) {
  if (index >= call.positional.size()) refuse("`{}` needs more arguments", call.name);
  const std::string_view name = call.positional[index].require_text().view();
  if (name == "map") refuse("`{}` cannot apply `map`; use a loop", call.name);  // That could recurse without limit.
  return {.work = call.work, .name = name, .positional = call.positional.subspan(index + 1), .keywords = call.keywords};
}

/// The filters that give generators treat anything false, None included, as empty.
std::span<const Value> items_if_true(Workspace& work, const Value& subject) {
  return subject.is_true() ? items_of(work, subject) : std::span<const Value>();
}

Value length(const Value& subject, const Call& call) {
  call.bind();
  return length_of(call.work, subject);
}

Value list(const Value& subject, const Call& call) {
  call.bind();
  return make_list(call.work, items_of(call.work, subject));
}

template <Side End>
Value item_at(const Value& subject, const Call& call) {
  call.bind();
  const std::span<const Value> items = items_of(call.work, subject);
  if (items.empty()) return {};
  return End == Side::Left ? items.front() : items.back();
}

Value reverse(const Value& subject, const Call& call) {
  call.bind();
  const Value forwards = subject.is<Text>() ? subject : list(subject, call);
  const Value backwards = get_slice(call.work, forwards, None{}, None{}, int64_t{-1});
  return subject.is<Text>() ? backwards : make_generator(call.work, backwards.list()->items);
}

Value items_filter(const Value& subject, const Call& call) {
  call.bind();
  if (subject.is<Undefined>()) return make_generator(call.work, {});
  return make_generator(call.work, pairs_of(call.work, subject.require_dict()).list()->items);
}

Value join_filter(const Value& subject, const Call& call) {
  const auto [between, path] = call.bind("d", "attribute");
  const Text separator = to_text(call.work, between);
  const std::span<const Value> parts = items_of(call.work, subject);
  TextBuilder out(call.work);
  for (const Value& part : parts) {
    if (&part != parts.data()) out.append(separator);
    out.append(to_text(call.work, get_path(call.work, part, path)));
  }
  return out.text();
}

Value map(const Value& subject, const Call& call) {
  std::vector<Value> results;
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind("attribute", "default");
    if (path.is<Undefined>()) refuse("`map` needs a filter or an attribute");
    for (const Value& item : items_if_true(call.work, subject)) {
      const Value found = get_path(call.work, item, path);
      results.push_back(found.is<Undefined>() && !fallback.is_missing() ? fallback : found);
    }
  } else {
    const Call inner = inner_call(call, 0);
    const Builtin* filter = find_filter(inner.name);
    for (const Value& item : items_if_true(call.work, subject)) results.push_back(call_builtin(filter, item, inner));
  }
  return make_generator(call.work, results);
}

/// `select` and `reject` keep the items for which a test gives `wanted`; `selectattr` and `rejectattr` test a member.
Value keep_items(const Value& subject, const Call& call, bool wanted, bool by_member) {
  const size_t test_index = by_member ? 1 : 0;
  if (call.positional.size() < test_index) refuse("`{}` needs an attribute", call.name);
  const bool has_test = call.positional.size() > test_index;
  const Call inner = has_test ? inner_call(call, test_index) : call;
  const Builtin* test = find_test(inner.name);
  std::vector<Value> kept;
  for (const Value& item : items_if_true(call.work, subject)) {
    const Value tested = by_member ? get_path(call.work, item, call.positional[0]) : item;
    if ((has_test ? call_builtin(test, tested, inner) : tested).is_true() == wanted) kept.push_back(item);
  }
  return make_generator(call.work, kept);
}

Value sort(const Value& subject, const Call& call) {
  const auto [descends, case_sensitive, path] = call.bind("reverse", "case_sensitive", "attribute");
  return sorted(call.work, keyed_items(call.work, subject, path, case_sensitive), descends.is_true());
}

Value dictsort(const Value& subject, const Call& call) {
  const auto [case_sensitive, by, descends] = call.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.optional_text().value_or("key");
  if (part != "key" && part != "value") refuse("`dictsort` sorts by \"key\" or \"value\"");
  const Value pairs = pairs_of(call.work, subject.require_dict());
  const int64_t index = part == "key" ? 0 : 1;
  return sorted(call.work, keyed_items(call.work, pairs, index, case_sensitive), descends.is_true());
}

Value unique(const Value& subject, const Call& call) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  std::vector<Member> seen;
  std::vector<Value> kept;
  for (const Member& item : keyed_items(call.work, subject, path, case_sensitive)) {
    if (Dict{.members = seen}.find(call.work, item.key) != nullptr) continue;
    seen.push_back(item);
    kept.push_back(item.value);
  }
  return make_generator(call.work, kept);
}

Value extreme(const Value& subject, const Call& call, bool is_greatest) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  const Value order = sorted(call.work, keyed_items(call.work, subject, path, case_sensitive), is_greatest);
  return get_item(call.work, order, int64_t{0});
}

Value sum(const Value& subject, const Call& call) {
  const auto [path, start] = call.bind("attribute", "start");
  Value total = start.is<Undefined>() ? Value(int64_t{0}) : start;
  for (const Value& item : items_of(call.work, subject)) {
    total = apply(call.work, Operator::Add, total, get_path(call.work, item, path));
  }
  return total;
}

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"count", length},
    {"dictsort", dictsort},
    {"first", item_at<Side::Left>},
    {"items", items_filter},
    {"join", join_filter},
    {"last", item_at<Side::Right>},
    {"length", length},
    {"list", list},
    {"map", map},
    {"max", [](const Value& subject, const Call& call) { return extreme(subject, call, true); }},
    {"min", [](const Value& subject, const Call& call) { return extreme(subject, call, false); }},
    {"reject", [](const Value& subject, const Call& call) { return keep_items(subject, call, false, false); }},
    {"rejectattr", [](const Value& subject, const Call& call) { return keep_items(subject, call, false, true); }},
    {"reverse", reverse},
    {"select", [](const Value& subject, const Call& call) { return keep_items(subject, call, true, false); }},
    {"selectattr", [](const Value& subject, const Call& call) { return keep_items(subject, call, true, true); }},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
});

}  // namespace

std::span<const Builtin> sequence_filters() { return kSequenceFilters; }

}  // namespace burnish::jinja
