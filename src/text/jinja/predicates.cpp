// Jinja's tests: what follows `is`.

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace burnish::jinja {
namespace {

bool is_defined(const Value& value) { return !value.is<Undefined>(); }
bool is_true(const Value& value) { return value.is<bool>() && value.is_true(); }
bool is_false(const Value& value) { return value.is<bool>() && !value.is_true(); }
bool is_number(const Value& value) { return value.number().has_value(); }
bool is_mapping(const Value& value) { return value.dict() != nullptr; }
bool is_callable(const Value& value) { return value.is<Function>() || value.is<Macro>() || value.is<Undefined>(); }
bool is_odd(const Value& value) { return value.require_integer() % 2 != 0; }
bool is_even(const Value& value) { return !is_odd(value); }

bool is_iterable(const Value& value) {
  return value.is<Text>() || value.list() != nullptr || is_mapping(value) || value.is<Undefined>();
}

bool is_sequence(const Value& value) {
  return value.list() != nullptr ? value.list()->kind != List::Kind::Generator : is_iterable(value);
}

template <bool (*Holds)(const Value&)>
Value plain(const Value& subject, const Call& call) {
  call.bind();
  return Holds(subject);
}

template <typename Type>
Value has_type(const Value& subject, const Call& call) {
  call.bind();
  return subject.is<Type>();
}

Value other_operand(const Call& call) {
  if (call.positional.size() != 1 || !call.keywords.empty()) refuse("the test `{}` takes one argument", call.name);
  return call.positional[0];
}

template <Operator Comparison>
Value compares(const Value& subject, const Call& call) {
  return apply(call.work, Comparison, subject, other_operand(call));
}

Value is_divisible(const Value& subject, const Call& call) {
  return !apply(call.work, Operator::Remainder, subject, other_operand(call)).is_true();
}

Value is_same(const Value& subject, const Call& call) {
  const Value other = other_operand(call);
  return subject.kind() == other.kind() && subject.list() == other.list() && subject.dict() == other.dict() &&
         equal(call.work, subject, other);
}

constexpr auto kTests = std::to_array<Builtin>({
    {"!=", compares<Operator::NotEqual>},
    {"<", compares<Operator::Less>},
    {"<=", compares<Operator::LessOrEqual>},
    {"==", compares<Operator::Equal>},
    {">", compares<Operator::Greater>},
    {">=", compares<Operator::GreaterOrEqual>},
    {"boolean", has_type<bool>},
    {"callable", plain<is_callable>},
    {"defined", plain<is_defined>},
    {"divisibleby", is_divisible},
    {"eq", compares<Operator::Equal>},
    {"equalto", compares<Operator::Equal>},
    {"even", plain<is_even>},
    {"false", plain<is_false>},
    {"float", has_type<double>},
    {"ge", compares<Operator::GreaterOrEqual>},
    {"greaterthan", compares<Operator::Greater>},
    {"gt", compares<Operator::Greater>},
    {"in", compares<Operator::In>},
    {"integer", has_type<int64_t>},
    {"iterable", plain<is_iterable>},
    {"le", compares<Operator::LessOrEqual>},
    {"lessthan", compares<Operator::Less>},
    {"lt", compares<Operator::Less>},
    {"mapping", plain<is_mapping>},
    {"ne", compares<Operator::NotEqual>},
    {"none", has_type<None>},
    {"number", plain<is_number>},
    {"odd", plain<is_odd>},
    {"sameas", is_same},
    {"sequence", plain<is_sequence>},
    {"string", has_type<Text>},
    {"true", plain<is_true>},
    {"undefined", has_type<Undefined>},
});

}  // namespace

std::span<const Builtin> predicates() { return kTests; }

}  // namespace burnish::jinja
