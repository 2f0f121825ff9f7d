#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "text/jinja/parse_number.h"

namespace burnish::jinja {
namespace {

using Kind = Expression::Kind;

struct Infix {
  std::string_view text;
  Operator operation;
  int precedence;  ///< 0 for comparisons.
};

constexpr auto kInfixes = std::to_array<Infix>({
    {"==", Operator::Equal, 0},
    {"!=", Operator::NotEqual, 0},
    {"<", Operator::Less, 0},
    {"<=", Operator::LessOrEqual, 0},
    {">", Operator::Greater, 0},
    {">=", Operator::GreaterOrEqual, 0},
    {"in", Operator::In, 0},
    {"not", Operator::NotIn, 0},
    {"+", Operator::Add, 1},
    {"-", Operator::Subtract, 1},
    {"~", Operator::Concatenate, 2},
    {"*", Operator::Multiply, 3},
    {"/", Operator::Divide, 3},
    {"//", Operator::FloorDivide, 3},
    {"%", Operator::Remainder, 3},
    {"**", Operator::Power, 4},
});

const Infix* next_infix(const TokenReader& tokens) {
  const auto* found = std::ranges::find_if(kInfixes, [&](const Infix& infix) { return tokens.at(infix.text); });
  return found == kInfixes.end() ? nullptr : found;
}

}  // namespace

Expression ExpressionParser::node(Kind kind) const { return {.kind = kind, .line = tokens_.peek().line}; }

Expression ExpressionParser::node(Kind kind, Expression operand) const {
  Expression parent{.kind = kind, .line = operand.line};
  attach(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::node(Kind kind, Expression left, Expression right) const {
  Expression parent = node(kind, std::move(left));
  attach(parent, std::move(right));
  return parent;
}

Expression ExpressionParser::constant(const Value& value) const {
  return {.kind = Kind::Constant, .line = tokens_.peek().line, .constant = value};
}

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting) {
    tokens_.reject(fmt::format("this expression chains more than {} operations; split it", kMaxNesting));
  }
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::expression() {
  const TokenReader::Level level(tokens_);
  Expression value = disjunction();
  while (tokens_.accept("if")) {
    value = node(Kind::Conditional, std::move(value), disjunction());
    attach(value, tokens_.accept("else") ? expression() : constant(Undefined{}));
  }
  return value;
}

Expression ExpressionParser::tuple(bool allows_conditional) {
  const auto item = [&] { return allows_conditional ? expression() : disjunction(); };
  Expression first = item();
  if (!tokens_.at(",")) return first;
  Expression items = node(Kind::Tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(Token::Kind::BlockEnd) &&
         !tokens_.at(Token::Kind::PrintEnd)) {
    attach(items, item());
  }
  return items;
}

Expression ExpressionParser::variable() {
  Expression name = node(Kind::Variable);
  name.text = tokens_.expect(Token::Kind::Name, "a name").text;
  name.symbol = tokens_.symbol_for(name.text);
  return name;
}

Expression ExpressionParser::target() {
  const TokenReader::Level level(tokens_);
  Expression targets = node(Kind::Tuple);
  do {
    if (tokens_.accept("(")) {
      attach(targets, target());
      tokens_.expect(")");
    } else {
      attach(targets, variable());
    }
    if (tokens_.accept(".")) {
      Expression& last = targets.operands.back();
      last = node(Kind::Attribute, std::move(last));
      last.text = tokens_.expect(Token::Kind::Name, "a name").text;
    }
  } while (tokens_.accept(","));
  if (targets.operands.size() == 1) return std::move(targets.operands[0]);
  return targets;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (tokens_.accept("or")) left = node(Kind::Or, std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (tokens_.accept("and")) left = node(Kind::And, std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparisons();
  const TokenReader::Level level(tokens_);
  return node(Kind::Not, negation());
}

Expression ExpressionParser::comparisons() {
  Expression first = binary(1);
  if (next_infix(tokens_) == nullptr) return first;
  Expression chain = node(Kind::Comparisons, std::move(first));
  while (const Infix* infix = next_infix(tokens_)) {
    tokens_.next();
    if (infix->operation == Operator::NotIn) tokens_.expect("in");
    chain.operators.push_back(infix->operation);
    attach(chain, binary(1));
  }
  return chain;
}

Expression ExpressionParser::binary(int lowest_precedence) {
  Expression left = unary(true);
  for (const Infix* infix = next_infix(tokens_); infix != nullptr && infix->precedence >= lowest_precedence;
       infix = next_infix(tokens_)) {
    tokens_.next();
    left = node(Kind::Binary, std::move(left), binary(infix->precedence + 1));
    left.operators.push_back(infix->operation);
  }
  return left;
}

Expression ExpressionParser::unary(bool takes_filters) {
  Expression value;
  if (tokens_.at("-") || tokens_.at("+")) {
    const TokenReader::Level level(tokens_);
    const Operator sign = tokens_.next().text == "-" ? Operator::Subtract : Operator::Add;
    value = node(Kind::Binary, constant(int64_t{0}));
    value.operators.push_back(sign);
    attach(value, unary(false));
  } else {
    value = postfix(primary());
  }
  while (takes_filters && (tokens_.at("|") || tokens_.at("is"))) {
    value = tokens_.next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::primary() {
  if (tokens_.accept("true") || tokens_.accept("True")) return constant(true);
  if (tokens_.accept("false") || tokens_.accept("False")) return constant(false);
  if (tokens_.accept("none") || tokens_.accept("None")) return constant(None{});
  if (tokens_.at(Token::Kind::Name)) return variable();
  if (tokens_.at(Token::Kind::Integer) || tokens_.at(Token::Kind::Float)) return number();
  if (tokens_.accept("[")) return collection(Kind::List, "]");
  if (tokens_.accept("{")) return collection(Kind::Dict, "}");
  if (tokens_.accept("(")) {
    Expression inner = tokens_.at(")") ? node(Kind::Tuple) : tuple();
    tokens_.expect(")");
    return inner;
  }
  Expression string = node(Kind::String);
  string.text = tokens_.expect(Token::Kind::String, "a value").text;
  while (tokens_.at(Token::Kind::String)) string.text += tokens_.next().text;
  return string;
}

Expression ExpressionParser::number() {
  const auto read = [&](auto value) {
    if (!value) tokens_.reject("this number does not fit in 64 bits");
    tokens_.next();
    return constant(*value);
  };
  const std::string& digits = tokens_.peek().text;
  return tokens_.at(Token::Kind::Integer) ? read(parse_number<int64_t>(digits)) : read(parse_number<double>(digits));
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression items = node(kind);
  while (!tokens_.at(closer)) {
    attach(items, expression());
    if (kind == Kind::Dict) {
      tokens_.expect(":");
      attach(items, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closer);
  return items;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (tokens_.accept("[")) {
      subject = subscript(std::move(subject));
      tokens_.expect("]");
    } else if (tokens_.at("(")) {
      subject = node(Kind::Call, std::move(subject));
      arguments(subject);
    } else if (!tokens_.accept(".")) {
      return subject;
    } else if (tokens_.at(Token::Kind::Integer)) {
      subject = node(Kind::Item, std::move(subject), number());
    } else {
      subject = node(Kind::Attribute, std::move(subject));
      subject.text = tokens_.expect(Token::Kind::Name, "a name").text;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? constant(None{}) : expression(); };
  Expression access = node(Kind::Item, std::move(subject), tokens_.at(":") ? constant(None{}) : expression());
  if (!tokens_.accept(":")) return access;
  access.kind = Kind::Slice;
  attach(access, bound());
  attach(access, tokens_.accept(":") ? bound() : constant(None{}));
  return access;
}

// As in Jinja, an unknown filter or test is an error only in a branch that runs.
Expression ExpressionParser::filter(Expression subject) {
  Expression call = node(Kind::Builtin, std::move(subject));
  call.text = tokens_.expect(Token::Kind::Name, "the name of a filter").text;
  call.builtin = find_filter(call.text);
  if (tokens_.at("(")) arguments(call);
  return call;
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = tokens_.accept("not");
  Expression call = node(Kind::Builtin, std::move(subject));
  call.text = tokens_.expect(Token::Kind::Name, "the name of a test").text;
  call.builtin = find_test(call.text);
  const bool at_word = tokens_.at(Token::Kind::Name) && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and");
  const bool at_literal = tokens_.at(Token::Kind::String) || tokens_.at(Token::Kind::Integer) ||
                          tokens_.at(Token::Kind::Float) || tokens_.at("[") || tokens_.at("{");
  if (tokens_.at("(")) {
    arguments(call);
  } else if (at_word || at_literal) {
    call.labels.emplace_back();
    attach(call, postfix(primary()));
  }
  if (is_negated) return node(Kind::Not, std::move(call));
  return call;
}

void ExpressionParser::arguments(Expression& call) {
  tokens_.expect("(");
  while (!tokens_.at(")")) {
    std::string label;
    if (tokens_.at("*") || tokens_.at("**")) {
      label = tokens_.next().text;
    } else if (tokens_.at(Token::Kind::Name) && tokens_.at("=", 1)) {
      label = tokens_.next().text;
      tokens_.next();
    } else if (!call.labels.empty() && !call.labels.back().empty()) {
      tokens_.reject("a plain argument follows a named or spread one");
    }
    call.labels.push_back(std::move(label));
    attach(call, expression());
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(")");
}

}  // namespace burnish::jinja
