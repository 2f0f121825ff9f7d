#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace burnish::jinja {

/// What the parsers of statements and of expressions share: the place in the tokens, the depth and the variables'
/// names.
class TokenReader {
 public:
  /// Counts one level of nesting while it lives, and refuses one too many.
  class Level {
   public:
    explicit Level(TokenReader& reader);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --reader_.depth_; }

   private:
    TokenReader& reader_;
  };

  TokenReader(std::string_view source, std::string_view name);

  /// Past the end, these give the End token.
  const Token& peek(size_t ahead = 0) const;
  const Token& next();

  /// Whether the token is this word or punctuation.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool at(Token::Kind kind) const { return peek().kind == kind; }
  /// Passes the word or punctuation if it comes next.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const Token& expect(Token::Kind kind, std::string_view description);

  /// These throw an InputError with the current line.
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void reject_token(std::string_view wanted) const;

  Symbol symbol_for(const std::string& name);
  const std::vector<std::string>& symbols() const { return names_; }

 private:
  std::string_view name_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  std::map<std::string, Symbol> symbols_{{"loop", kLoopSymbol}};
  std::vector<std::string> names_{"loop"};
};

}  // namespace burnish::jinja
