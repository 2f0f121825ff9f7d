#pragma once

#include <array>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

// Everything that a template can call. None of it reaches files, the environment or the clock.
namespace burnish::jinja {

/// The arguments of one call.
struct Call {
  Workspace& work;
  std::string_view name;
  std::span<const Value> positional{};
  std::span<const Member> keywords{};

  /// The arguments for parameters with these names, Undefined where left out. Any other argument is refused.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_into(values, std::array<std::string_view, sizeof...(Names)>{names...});
    return values;
  }
  void bind_into(std::span<Value> values, std::span<const std::string_view> names) const;
};

/// A filter, test, method or global function. The subject is what stands before the `|`, `is` or dot.
struct Builtin {
  std::string_view name;
  Value (*function)(const Value& subject, const Call& call);
};

std::span<const Builtin> text_filters();
std::span<const Builtin> number_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> predicates();
std::span<const Builtin> string_methods();
std::span<const Builtin> list_methods();
std::span<const Builtin> dict_methods();
std::span<const Builtin> global_functions();

// These give null for an unknown name.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& subject, std::string_view name);
const Builtin* find_global(std::string_view name);

/// Calls a filter or test, or refuses `call.name` if `builtin` is null.
Value call_builtin(const Builtin* builtin, const Value& subject, const Call& call);

}  // namespace burnish::jinja
