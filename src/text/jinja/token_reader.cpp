#include "text/jinja/token_reader.h"

#include <algorithm>

#include "core/error.h"

namespace burnish::jinja {

TokenReader::Level::Level(TokenReader& reader) : reader_(reader) {
  if (reader.depth_ == kMaxSourceNesting) {
    reader.reject(fmt::format("blocks and brackets are nested more than {} deep", kMaxSourceNesting));
  }
  ++reader.depth_;
}

TokenReader::TokenReader(std::string_view source, std::string_view name)
    : name_(name), tokens_(tokenize(source, name)) {}

const Token& TokenReader::peek(size_t ahead) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

const Token& TokenReader::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool TokenReader::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::Name || token.kind == Token::Kind::Punctuation) && token.text == text;
}

bool TokenReader::accept(std::string_view text) {
  if (!at(text)) return false;
  ++position_;
  return true;
}

void TokenReader::expect(std::string_view text) {
  if (!accept(text)) reject_token(fmt::format("`{}`", text));
}

const Token& TokenReader::expect(Token::Kind kind, std::string_view description) {
  if (!at(kind)) reject_token(description);
  return next();
}

void TokenReader::reject(std::string_view problem) const { refuse("{}:{}: {}", name_, peek().line, problem); }

void TokenReader::reject_token(std::string_view wanted) const {
  reject(fmt::format("expected {}, but found `{:.40}`", wanted, peek().text));
}

Symbol TokenReader::symbol_for(const std::string& name) {
  const auto [entry, is_new] = symbols_.emplace(name, static_cast<Symbol>(names_.size()));
  if (is_new) names_.push_back(name);
  return entry->second;
}

}  // namespace burnish::jinja
