// The methods of lists and dicts. As in the sandbox that transformers uses, there are none that change their subject.

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "text/jinja/builtins.h"

namespace burnish::jinja {
namespace {

Value copy(const Value& subject, const Call& call) {
  call.bind();
  return subject;
}

Value count_items(const Value& subject, const Call& call) {
  const Value wanted = call.bind("value")[0];
  return std::ranges::count_if(subject.list()->items,
                               [&](const Value& item) { return equal(call.work, item, wanted); });
}

Value index(const Value& subject, const Call& call) {
  const Value wanted = call.bind("value")[0];
  const std::span<const Value> items = subject.list()->items;
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equal(call.work, item, wanted); });
  if (found == items.end()) refuse("`index` does not find the value in the list");
  return found - items.begin();
}

Value get(const Value& subject, const Call& call) {
  const auto [key, fallback] = call.bind("key", "default");
  if (!call.keywords.empty()) refuse("`get` takes no named arguments");
  if (const Value* found = subject.dict()->find(call.work, key)) return *found;
  return call.positional.size() == 2 ? fallback : None{};
}

Value items(const Value& subject, const Call& call) {
  call.bind();
  return pairs_of(call.work, *subject.dict());
}

Value keys(const Value& subject, const Call& call) {
  call.bind();
  return make_list(call.work, items_of(call.work, subject));
}

Value values(const Value& subject, const Call& call) {
  call.bind();
  std::vector<Value> found;
  for (const Member& member : subject.dict()->members) found.push_back(member.value);
  return make_list(call.work, found);
}

constexpr auto kListMethods = std::to_array<Builtin>({{"copy", copy}, {"count", count_items}, {"index", index}});
constexpr auto kDictMethods =
    std::to_array<Builtin>({{"copy", copy}, {"get", get}, {"items", items}, {"keys", keys}, {"values", values}});

}  // namespace

std::span<const Builtin> list_methods() { return kListMethods; }
std::span<const Builtin> dict_methods() { return kDictMethods; }

}  // namespace burnish::jinja
