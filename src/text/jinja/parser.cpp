#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/error.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/token_reader.h"

namespace burnish::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, std::string_view name) : tokens_(source, name), expressions_(tokens_) {}

  Program program() {
    Block body;
    while (!tokens_.at(Token::Kind::End)) body.push_back(statement());
    return {.body = std::move(body), .symbols = tokens_.symbols()};
  }

 private:
  Statement statement() {
    const Token& first = tokens_.next();
    Statement parsed{.line = first.line};
    if (first.kind == Token::Kind::Data) {
      parsed.expressions.push_back({.kind = Expression::Kind::String, .line = first.line, .text = first.text});
    } else if (first.kind == Token::Kind::PrintBegin) {
      parsed.expressions.push_back(expressions_.tuple());
      tokens_.expect(Token::Kind::PrintEnd, "`}}`");
    } else {
      tag(parsed);
      tokens_.expect(Token::Kind::BlockEnd, "`%}`");
    }
    return parsed;
  }

  void tag(Statement& parsed) {
    if (tokens_.accept("if")) return if_tag(parsed);
    if (tokens_.accept("for")) return for_tag(parsed);
    if (tokens_.accept("set")) return set_tag(parsed);
    if (tokens_.accept("macro")) return macro_tag(parsed);
    if (tokens_.accept("filter")) return capture(parsed, expressions_.filter(captured(parsed)), "endfilter");
    if (tokens_.accept("generation")) {
      parsed.kind = Statement::Kind::Scope;
      return closed_block(parsed, "endgeneration");
    }
    if (!tokens_.at("break") && !tokens_.at("continue")) {
      tokens_.reject(fmt::format("the tag `{:.40}` is out of place or not supported", tokens_.peek().text));
    }
    if (!is_in_loop_) tokens_.reject(fmt::format("`{}` is outside a loop", tokens_.peek().text));
    parsed.kind = tokens_.next().text == "break" ? Statement::Kind::Break : Statement::Kind::Continue;
  }

  /// Adds the block from the end of this tag up to one of `closers`, which it passes and returns.
  std::string_view block(Statement& parsed, std::initializer_list<std::string_view> closers) {
    const TokenReader::Level level(tokens_);
    tokens_.accept(":");
    tokens_.expect(Token::Kind::BlockEnd, "`%}`");
    Block& body = parsed.blocks.emplace_back();
    const auto is_next = [&](std::string_view closer) { return tokens_.at(closer, 1); };
    while (!tokens_.at(Token::Kind::BlockBegin) || std::ranges::none_of(closers, is_next)) {
      if (tokens_.at(Token::Kind::End)) {
        tokens_.reject(fmt::format("the block on line {} is never closed; add `{}`", parsed.line, *closers.begin()));
      }
      body.push_back(statement());
    }
    tokens_.next();
    return tokens_.next().text;
  }

  /// A block that `break` and `continue` cannot leave.
  void closed_block(Statement& parsed, std::string_view closer) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    block(parsed, {closer});
    is_in_loop_ = was_in_loop;
  }

  void if_tag(Statement& parsed) {
    parsed.kind = Statement::Kind::If;
    std::string_view closer = "elif";
    while (closer == "elif") {
      parsed.expressions.push_back(expressions_.tuple(false));
      closer = block(parsed, {"endif", "elif", "else"});
    }
    if (closer == "else") block(parsed, {"endif"});
  }

  void for_tag(Statement& parsed) {
    parsed.kind = Statement::Kind::For;
    parsed.target = expressions_.target();
    tokens_.expect("in");
    parsed.expressions.push_back(expressions_.tuple(false));
    if (tokens_.accept("if")) parsed.expressions.push_back(expressions_.expression());
    if (tokens_.at("recursive")) tokens_.reject("recursive loops are not supported; use a macro");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    const std::string_view closer = block(parsed, {"endfor", "else"});
    is_in_loop_ = was_in_loop;
    if (closer == "else") block(parsed, {"endfor"});
  }

  void set_tag(Statement& parsed) {
    parsed.kind = Statement::Kind::Set;
    parsed.target = expressions_.target();
    if (!tokens_.accept("=")) return capture(parsed, captured(parsed), "endset");
    parsed.expressions.push_back(expressions_.tuple());
  }

  static Expression captured(const Statement& parsed) {
    return {.kind = Expression::Kind::Captured, .line = parsed.line};
  }

  /// The rest of a `set` or `filter` block: further filters, and the body.
  void capture(Statement& parsed, Expression value, std::string_view closer) {
    while (tokens_.accept("|")) value = expressions_.filter(std::move(value));
    parsed.expressions.push_back(std::move(value));
    closed_block(parsed, closer);
  }

  void macro_tag(Statement& parsed) {
    parsed.kind = Statement::Kind::Macro;
    parsed.target = expressions_.variable();
    tokens_.expect("(");
    while (!tokens_.at(")")) {
      parsed.parameters.push_back(expressions_.variable());
      parsed.expressions.push_back(tokens_.accept("=") ? expressions_.expression() : Expression{.line = parsed.line});
      if (!tokens_.accept(",")) break;
    }
    tokens_.expect(")");
    closed_block(parsed, "endmacro");
  }

  TokenReader tokens_;
  ExpressionParser expressions_;
  bool is_in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source, std::string_view name) {
  if (source.size() > kMaxSourceBytes) {
    refuse("{}:1: the template is larger than {} MiB; check that this is the right file", name, kMaxSourceBytes >> 20);
  }
  return StatementParser(source, name).program();
}

}  // namespace burnish::jinja
