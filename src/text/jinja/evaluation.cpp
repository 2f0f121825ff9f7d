// The interpreter's expressions.

#include <memory>
#include <vector>

#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"

namespace burnish::jinja {

using Kind = Expression::Kind;

Value Interpreter::evaluate(const Expression& expression, Scope& scope) {
  const Frame frame(*this, expression.line);
  switch (expression.kind) {
    case Kind::Constant:
      return expression.constant;
    case Kind::String:
      return Text(expression.text);
    case Kind::Variable:
      return look_up(expression.symbol, scope);
    case Kind::Captured:
      return captured_;
    case Kind::List:
    case Kind::Tuple:
      return make_list(work_, evaluate_all(expression.operands, scope),
                       expression.kind == Kind::List ? List::Kind::List : List::Kind::Tuple);
    case Kind::Dict:
      return evaluate_dict(expression, scope);
    case Kind::Conditional:
      return evaluate(expression.operands[evaluate(expression.operands[1], scope).is_true() ? 0 : 2], scope);
    default:
      return evaluate_from_first(expression, evaluate(expression.operands[0], scope), scope);
  }
}

Value Interpreter::evaluate_from_first(const Expression& expression, const Value& first, Scope& scope) {
  const std::span<const Expression> rest = std::span(expression.operands).subspan(1);
  switch (expression.kind) {
    case Kind::Attribute:
      if (const auto* loop = first.get_if<Loop*>()) return loop_attribute(**loop, expression.text);
      return get_attribute(work_, first, expression.text);
    case Kind::Item:
      return evaluate_item(expression, first, scope);
    case Kind::Slice: {
      const std::span<const Value> bounds = evaluate_all(rest, scope);
      return get_slice(work_, first, bounds[0], bounds[1], bounds[2]);
    }
    case Kind::Not:
      return !first.is_true();
    case Kind::And:
    case Kind::Or:
      return first.is_true() == (expression.kind == Kind::And) ? evaluate(rest[0], scope) : first;
    case Kind::Binary:
      return apply(work_, expression.operators[0], first, evaluate(rest[0], scope));
    case Kind::Comparisons:
      return evaluate_comparisons(expression, first, scope);
    default:
      return evaluate_call(expression, first, scope);
  }
}

std::span<const Value> Interpreter::evaluate_all(std::span<const Expression> expressions, Scope& scope) {
  if (expressions.empty()) return {};
  auto* values = work_.allocate<Value>(expressions.size());
  for (size_t index = 0; index < expressions.size(); ++index) {
    std::construct_at(values + index, evaluate(expressions[index], scope));
  }
  return {values, expressions.size()};
}

Value Interpreter::look_up(Symbol symbol, const Scope& scope) {
  size_t passed = 0;
  for (const Scope* searched = &scope; searched != nullptr; searched = searched->parent) {
    for (const Binding* binding = searched->bindings; binding != nullptr; binding = binding->next, ++passed) {
      if (binding->symbol != symbol) continue;
      work_.charge(passed / 8);
      return binding->value;
    }
  }
  work_.charge(passed / 8);
  const std::string& name = program_.symbols[symbol];
  if (const Value* variable = variables_.find(work_, name)) return *variable;
  if (const Builtin* function = find_global(name)) return Function{.builtin = function};
  return Undefined{name};
}

Value Interpreter::evaluate_dict(const Expression& expression, Scope& scope) {
  const std::span<const Value> parts = evaluate_all(expression.operands, scope);
  std::vector<Member> members;
  for (size_t index = 0; index < parts.size(); index += 2) members.push_back({parts[index], parts[index + 1]});
  return make_dict(work_, members);
}

Value Interpreter::evaluate_item(const Expression& expression, const Value& subject, Scope& scope) {
  const Expression& key_expression = expression.operands[1];
  const Value key = evaluate(key_expression, scope);
  if (subject.is<Loop*>() && key.is<Text>()) return loop_attribute(**subject.get_if<Loop*>(), key.text()->view());
  const Value item = get_item(work_, subject, key);
  // A loop over indices is at a message from the moment that it takes `messages[index]`.
  if (counter_ != nullptr && key_expression.kind == Kind::Variable && key_expression.symbol == counter_->symbol) {
    work_.set_author(author_for(work_, item).value_or(work_.author()));
  }
  return item;
}

Value Interpreter::evaluate_call(const Expression& expression, const Value& first, Scope& scope) {
  std::vector<Value> positional;
  std::vector<Member> keywords;
  for (size_t index = 0; index < expression.labels.size(); ++index) {
    const std::string& label = expression.labels[index];
    const Value argument = evaluate(expression.operands[index + 1], scope);
    if (label.empty()) {
      positional.push_back(argument);
    } else if (label == "*") {
      const std::span<const Value> items = work_.copy(items_of(work_, argument));  // Counts them against the limit.
      positional.insert(positional.end(), items.begin(), items.end());
    } else if (label == "**") {
      for (const Member& member : work_.copy(argument.require_dict().members)) {
        keywords.push_back({.key = member.key.require_text(), .value = member.value});
      }
    } else {
      keywords.push_back({.key = Text(label), .value = argument});
    }
  }
  line_ = expression.line;
  Call call{.work = work_, .name = expression.text, .positional = positional, .keywords = keywords};
  if (expression.kind == Kind::Builtin) return call_builtin(expression.builtin, first, call);
  if (const auto* function = first.get_if<Function>()) {
    call.name = function->builtin->name;
    return call_builtin(function->builtin, function->subject != nullptr ? *function->subject : Value(), call);
  }
  if (!first.is<Macro>()) first.reject("call");
  call.name = first.get_if<Macro>()->definition->target.text;
  const Value output = call_macro(*first.get_if<Macro>(), call);
  line_ = expression.line;
  return output;
}

bool Interpreter::evaluate_comparisons(const Expression& expression, Value left, Scope& scope) {
  for (size_t index = 0; index < expression.operators.size(); ++index) {
    const Value right = evaluate(expression.operands[index + 1], scope);
    if (!apply(work_, expression.operators[index], left, right).is_true()) return false;
    left = right;
  }
  return true;
}

}  // namespace burnish::jinja
