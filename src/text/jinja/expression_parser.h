#pragma once

#include <string_view>

#include "text/jinja/syntax.h"
#include "text/jinja/token_reader.h"

namespace burnish::jinja {

/// Recursive descent. From loosest to tightest: `if`, `or`, `and`, `not`, comparisons, + -, ~, * / // %, **, filters
/// and tests, signs, and then members and calls.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenReader& tokens) : tokens_(tokens) {}

  Expression expression();
  /// One expression, or a tuple without brackets. In `if` and `for` tags, a following `if` is no conditional.
  Expression tuple(bool allows_conditional = true);
  Expression variable();
  /// What `for` and `set` assign to.
  Expression target();
  /// One filter applied to `subject`, from its name on.
  Expression filter(Expression subject);

 private:
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparisons();
  Expression binary(int lowest_precedence);
  Expression unary(bool takes_filters);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closer);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  void arguments(Expression& call);

  Expression node(Expression::Kind kind) const;
  Expression node(Expression::Kind kind, Expression operand) const;
  Expression node(Expression::Kind kind, Expression left, Expression right) const;
  Expression constant(const Value& value) const;
  void attach(Expression& parent, Expression operand) const;

  TokenReader& tokens_;
};

}  // namespace burnish::jinja
