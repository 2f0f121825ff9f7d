#include "text/jinja/builtins.h"

#include <algorithm>

#include "core/error.h"

namespace burnish::jinja {
namespace {

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace

void Call::bind_into(std::span<Value> values, std::span<const std::string_view> names) const {
  if (positional.size() > names.size()) {
    refuse("`{}` takes at most {} arguments, but is given {}", name, names.size(), positional.size());
  }
  std::ranges::copy(positional, values.begin());
  for (const Member& keyword : keywords) {
    work.charge(names.size());
    const std::string_view key = keyword.key.text()->view();
    const auto index = static_cast<size_t>(std::ranges::find(names, key) - names.begin());
    if (index == names.size()) refuse("`{}` has no parameter `{}`", name, key);
    if (index < positional.size()) refuse("`{}` is given `{}` twice", name, key);
    values[index] = keyword.value;
  }
}

const Builtin* find_filter(std::string_view name) {
  for (const std::span<const Builtin> table : {text_filters(), sequence_filters(), number_filters()}) {
    if (const Builtin* filter = find_in(table, name)) return filter;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_in(predicates(), name); }

const Builtin* find_method(const Value& subject, std::string_view name) {
  if (subject.dict() != nullptr) return find_in(dict_methods(), name);
  if (subject.list() != nullptr) return find_in(list_methods(), name);
  return subject.is<Text>() ? find_in(string_methods(), name) : nullptr;
}

const Builtin* find_global(std::string_view name) { return find_in(global_functions(), name); }

Value call_builtin(const Builtin* builtin, const Value& subject, const Call& call) {
  if (builtin == nullptr) refuse("the filter or test `{:.80}` is not supported", call.name);
  return builtin->function(subject, call);
}

}  // namespace burnish::jinja
