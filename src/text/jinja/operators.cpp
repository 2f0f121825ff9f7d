#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace burnish::jinja {
namespace {

/// Covers the memory of an item of a repeated list, which is held outside the workspace for a moment.
constexpr size_t kStepsPerItem = 16;

int64_t integer_arithmetic(Operator operation, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (operation == Operator::Add) {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (operation == Operator::Subtract) {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (operation == Operator::Multiply) {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (operation == Operator::Power) {
    for (result = 1; right > 0; right /= 2) {
      if (right % 2 == 1) result = integer_arithmetic(Operator::Multiply, result, left);
      if (right > 1) left = integer_arithmetic(Operator::Multiply, left, left);
    }
  } else if (right == -1) {  // The one divisor with which C++ can overflow.
    result = operation == Operator::Remainder ? 0 : integer_arithmetic(Operator::Subtract, 0, left);
  } else {
    // Python rounds the quotient down, and C++ towards zero.
    const int64_t excess = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = operation == Operator::Remainder ? left % right + excess * right : left / right - excess;
  }
  if (overflows) refuse("an integer grows beyond 64 bits");
  return result;
}

double float_arithmetic(Operator operation, double left, double right) {
  if (operation == Operator::Add) return left + right;
  if (operation == Operator::Subtract) return left - right;
  if (operation == Operator::Multiply) return left * right;
  if (operation == Operator::Divide) return left / right;
  if (operation == Operator::Power) return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return operation == Operator::Remainder ? remainder : std::round((left - remainder) / right);
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  const double a = left.require_number();
  const double b = right.require_number();
  const bool divides =
      operation == Operator::Divide || operation == Operator::FloorDivide || operation == Operator::Remainder;
  if (divides && b == 0) refuse("division by zero");
  const bool gives_float = operation == Operator::Divide || (operation == Operator::Power && b < 0);
  if (gives_float || left.is<double>() || right.is<double>()) return float_arithmetic(operation, a, b);
  return integer_arithmetic(operation, left.require_integer(), right.require_integer());
}

Value add(Workspace& work, const Value& left, const Value& right) {
  if (left.is<Text>() && right.is<Text>()) {
    const Text& a = *left.text();
    const Text& b = *right.text();
    if (!a.is_markup() && !b.is_markup()) return TextBuilder::concatenate(work, a, b);
    return TextBuilder::concatenate(work, escape_html(work, a), escape_html(work, b)).as_markup();
  }
  if (left.list() != nullptr && right.list() != nullptr && left.list()->kind == right.list()->kind) {
    std::vector<Value> items(left.list()->items.begin(), left.list()->items.end());
    items.insert(items.end(), right.list()->items.begin(), right.list()->items.end());
    return make_list(work, items, left.list()->kind);
  }
  if (left.number() && right.number()) return arithmetic(Operator::Add, left, right);
  if (left.is<Undefined>()) left.reject("add to");
  right.reject(fmt::format("add {} and", left.kind()));
}

Value multiply(Workspace& work, const Value& left, const Value& right) {
  const auto is_repeatable = [](const Value& value) { return value.is<Text>() || value.list() != nullptr; };
  if (!is_repeatable(left) && !is_repeatable(right)) return arithmetic(Operator::Multiply, left, right);
  const Value& part = is_repeatable(left) ? left : right;
  const int64_t count = (is_repeatable(left) ? right : left).require_integer();
  if (part.is<Text>()) {
    TextBuilder out(work);
    for (int64_t done = 0; done < count; ++done) out.append(*part.text());
    return out.text();
  }
  const List& list = *part.list();
  std::vector<Value> items;
  for (int64_t done = 0; done < count; ++done) {
    work.charge(1 + kStepsPerItem * list.items.size());
    items.insert(items.end(), list.items.begin(), list.items.end());
  }
  return make_list(work, items, list.kind);
}

bool contains(Workspace& work, const Value& container, const Value& item) {
  if (const Text* text = container.text()) {
    return find_first(work, text->view(), item.require_text().view()) != std::string_view::npos;
  }
  if (const Dict* dict = container.dict()) return dict->find(work, item) != nullptr;
  if (container.list() == nullptr && !container.is<Undefined>()) container.reject("search in");
  return std::ranges::any_of(items_of(work, container), [&](const Value& other) { return equal(work, item, other); });
}

}  // namespace

Value apply(Workspace& work, Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::Add:
      return add(work, left, right);
    case Operator::Multiply:
      return multiply(work, left, right);
    case Operator::Remainder:
      return left.is<Text>() ? format_percent(work, *left.text(), right) : arithmetic(operation, left, right);
    case Operator::Concatenate:
      return TextBuilder::concatenate(work, to_text(work, left), to_text(work, right));
    case Operator::Equal:
      return equal(work, left, right);
    case Operator::NotEqual:
      return !equal(work, left, right);
    case Operator::Less:
      return less(work, left, right);
    case Operator::LessOrEqual:
      return less(work, left, right) || equal(work, left, right);
    case Operator::Greater:
      return less(work, right, left);
    case Operator::GreaterOrEqual:
      return less(work, right, left) || equal(work, left, right);
    case Operator::In:
      return contains(work, right, left);
    case Operator::NotIn:
      return !contains(work, right, left);
    default:
      return arithmetic(operation, left, right);
  }
}

}  // namespace burnish::jinja
