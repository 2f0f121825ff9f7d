#include <cmath>
#include <optional>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/parse_number.h"
#include "text/jinja/strings.h"

namespace burnish::jinja {
namespace {

/// The number that a string spells, if it is a string and spells one.
template <typename Number>
std::optional<Number> parse(Workspace& work, const Value& value) {
  if (value.is<Undefined>()) value.reject("take a number from");
  if (!value.is<Text>()) return std::nullopt;
  std::string_view digits = strip(work, *value.text(), Side::Both).view();
  work.charge_bytes(digits.size());
  if (digits.starts_with('+')) digits.remove_prefix(1);
  return parse_number<Number>(digits);
}

std::optional<double> as_float(Workspace& work, const Value& value) {
  return value.number() ? value.number() : parse<double>(work, value);
}

Value to_float(const Value& subject, const Call& call) {
  const auto [fallback] = call.bind("default");
  if (const auto number = as_float(call.work, subject)) return *number;
  return fallback.is<Undefined>() ? Value(0.0) : fallback;
}

Value to_integer(const Value& subject, const Call& call) {
  const auto [fallback] = call.bind("default");
  if (const auto whole = subject.integer() ? subject.integer() : parse<int64_t>(call.work, subject)) return *whole;
  const std::optional<double> number = as_float(call.work, subject);
  if (!number || !std::isfinite(*number)) return fallback.is<Undefined>() ? Value(int64_t{0}) : fallback;
  if (std::abs(*number) >= 0x1p63) refuse("an integer grows beyond 64 bits");
  return static_cast<int64_t>(*number);
}

Value absolute(const Value& subject, const Call& call) {
  call.bind();
  return apply(call.work, subject.require_number() < 0 ? Operator::Subtract : Operator::Add, int64_t{0}, subject);
}

Value round_number(const Value& subject, const Call& call) {
  const auto [precision, method] = call.bind("precision", "method");
  const int64_t places = precision.integer_or(0);
  if (places < 0 || places > 100) refuse("`round` takes a precision from 0 to 100");
  const double number = subject.require_number();
  const std::string_view direction = method.optional_text().value_or("common");
  if (direction == "common") {
    if (subject.integer()) return subject;
    // Printing rounds the exact binary value, as Python does; scaling by a power of ten would not.
    call.work.charge(32);
    return to_float(Text(fmt::format("{:.{}f}", number, places)), {.work = call.work, .name = call.name});
  }
  if (direction != "ceil" && direction != "floor") refuse("the method of `round` must be common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(places));
  return (direction == "ceil" ? std::ceil(number * scale) : std::floor(number * scale)) / scale;
}

constexpr auto kNumberFilters = std::to_array<Builtin>({
    {"abs", absolute},
    {"float", to_float},
    {"int", to_integer},
    {"round", round_number},
});

}  // namespace

std::span<const Builtin> number_filters() { return kNumberFilters; }

}  // namespace burnish::jinja
