#include "text/jinja/access.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/parse_number.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

const Value* find_member(Workspace& work, const Value& subject, const Value& key) {
  if (subject.is<Undefined>()) subject.reject("take a member of");
  if (const auto* space = subject.get_if<Namespace*>()) return Dict{.members = (*space)->members}.find(work, key);
  return subject.dict() != nullptr ? subject.dict()->find(work, key) : nullptr;
}

Value bind_method(Workspace& work, const Value& subject, std::string_view name) {
  const Builtin* method = find_method(subject, name);
  if (method == nullptr) return Undefined{name};
  return Function{.builtin = method, .subject = work.make(subject)};
}

Text code_points(const Text& text, int64_t first, int64_t count) {
  const Text rest = text.substr(code_point_offset(text.view(), static_cast<size_t>(first)));
  return rest.substr(0, code_point_offset(rest.view(), static_cast<size_t>(count)));
}

}  // namespace

Value get_attribute(Workspace& work, const Value& subject, std::string_view name) {
  const Value method = bind_method(work, subject, name);
  if (!method.is<Undefined>()) return method;
  const Value* member = find_member(work, subject, Text(name));
  return member != nullptr ? *member : method;
}

Value get_item(Workspace& work, const Value& subject, const Value& key) {
  if (const Value* member = find_member(work, subject, key)) return *member;
  if (key.is<Text>()) return bind_method(work, subject, key.text()->view());
  const bool is_list = subject.list() != nullptr && subject.list()->kind != List::Kind::Generator;
  if (!key.integer() || !(is_list || subject.is<Text>())) return {};
  const auto size = static_cast<int64_t>(length_of(work, subject));
  int64_t index = key.require_integer();
  if (index < 0) index += size;
  if (index < 0 || index >= size) return {};
  return is_list ? subject.list()->items[static_cast<size_t>(index)] : code_points(*subject.text(), index, 1);
}

Value get_path(Workspace& work, Value subject, const Value& path) {
  if (path.is_missing()) return subject;
  if (!path.is<Text>()) return get_item(work, subject, path);
  for (const Text& part : split(work, *path.text(), ".", -1, Side::Left)) {
    const auto index = parse_number<size_t>(part.view());
    subject = get_item(work, subject, index ? Value(*index) : Value(part));
  }
  return subject;
}

Value get_slice(Workspace& work, const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (subject.list() == nullptr && !subject.is<Text>()) subject.reject("slice");
  const auto size = static_cast<int64_t>(length_of(work, subject));
  const int64_t stride = std::clamp(step.integer_or(1), -size - 1, size + 1);
  if (stride == 0) refuse("the step of a slice cannot be 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.is<None>()) return fallback;
    const int64_t index = bound.require_integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t first = place(start, stride > 0 ? lowest : highest);
  const int64_t end = place(stop, stride > 0 ? highest : lowest);
  if (subject.is<Text>() && stride == 1) return code_points(*subject.text(), first, std::max<int64_t>(end - first, 0));

  const std::span<const Value> items = items_of(work, subject);
  std::vector<Value> chosen;
  for (int64_t index = first; stride > 0 ? index < end : index > end; index += stride) {
    chosen.push_back(items[static_cast<size_t>(index)]);
  }
  if (const List* list = subject.list()) return make_list(work, chosen, list->kind, list->origin);
  TextBuilder out(work);
  for (const Value& character : chosen) out.append(*character.text());
  return out.text();
}

}  // namespace burnish::jinja
