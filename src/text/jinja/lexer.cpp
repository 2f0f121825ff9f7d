#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool is_decimal(char character) { return character >= '0' && character <= '9'; }

/// Line ends become "\n", and one at the very end goes.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

/// The size of a tag such as `{%- endraw %}` at the start of `text`, short of its closing mark; or npos.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return kNone;
  std::string_view rest =
      without_leading_space(text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2));
  if (!rest.starts_with(word)) return kNone;
  rest = without_leading_space(rest.substr(word.size()));
  return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}") ? text.size() - rest.size()
                                                                                      : kNone;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name) : source_(source), rest_(source), name_(name) {}

  std::vector<Token> run() {
    check_encoding();
    while (!rest_.empty()) {
      read_data(find_tag());
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t size = match_bare_tag(rest_, "raw"); size != kNone) {
        read_raw(size);
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Token::Kind::End, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const { refuse("{}:{}: {}", name_, line_, problem); }

  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }

  void check_encoding() {
    for (size_t at = 0; at < source_.size();) {
      const CodePoint next = first_code_point(source_.substr(at));
      if (next.value >= 0x80 && next.size == 1) {
        take(at);
        reject("the template is not valid UTF-8; save it in that encoding");
      }
      at += next.size;
    }
  }

  size_t find_tag() const {
    size_t at = rest_.find('{');
    while (at != kNone && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#')
      at = rest_.find('{', at + 1);
    return std::min(at, rest_.size());
  }

  /// Reads the text before a tag, less what a `-` or `lstrip_blocks` removes.
  void read_data(size_t size) {
    std::string_view data = rest_.substr(0, size);
    const char sign = peek(size + 2);
    if (sign == '-') {
      data = without_trailing_space(data);
    } else if (size < rest_.size() && peek(size + 1) != '{' && sign != '+') {
      const size_t line_start = data.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && without_leading_space(data.substr(line_start)).empty()) data = data.substr(0, line_start);
    }
    if (!data.empty()) add(Token::Kind::Data, data);
    take(size);
  }

  void skip_opening_mark() { take(peek(2) == '-' || peek(2) == '+' ? 3 : 2); }

  /// Skips `mark` if it comes next, with its sign and the white space that the sign or `trim_blocks` removes.
  bool skip_closing_mark(std::string_view mark, bool trims) {
    const char sign = peek(0);
    const size_t signs = sign == '-' || (sign == '+' && trims) ? 1 : 0;
    if (rest_.substr(signs, mark.size()) != mark) return false;
    take(signs + mark.size());
    if (sign == '-') skip_space();
    if (signs == 0 && trims && peek(0) == '\n') take(1);
    return true;
  }

  void skip_comment() {
    skip_opening_mark();
    const size_t end = rest_.find("#}");
    if (end == kNone) reject("this comment is never closed; add `#}`");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    skip_closing_mark("#}", true);
  }

  void read_raw(size_t opening_size) {
    take(opening_size);
    skip_closing_mark("%}", false);
    size_t end = rest_.find("{%");
    while (end != kNone && match_bare_tag(rest_.substr(end), "endraw") == kNone) end = rest_.find("{%", end + 1);
    if (end == kNone) reject("this `raw` is never closed; add `{% endraw %}`");
    read_data(end);
    take(match_bare_tag(rest_, "endraw"));
    skip_closing_mark("%}", true);
  }

  void read_tag() {
    const bool is_block = peek(1) == '%';
    const std::string_view mark = is_block ? "%}" : "}}";
    const int first_line = line_;
    add(is_block ? Token::Kind::BlockBegin : Token::Kind::PrintBegin, rest_.substr(0, 2));
    skip_opening_mark();
    int open_braces = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      const int line = line_;
      if (open_braces <= 0 && skip_closing_mark(mark, is_block)) {
        tokens_.push_back({is_block ? Token::Kind::BlockEnd : Token::Kind::PrintEnd, std::string(mark), line});
        return;
      }
      if (peek(0) == '{') ++open_braces;
      if (peek(0) == '}') --open_braces;
      read_token();
    }
    line_ = first_line;
    reject(fmt::format("this tag is never closed; add `{}`", mark));
  }

  void read_token() {
    if (peek(0) == '"' || peek(0) == '\'') return read_string();
    if (is_decimal(peek(0))) return read_number();
    size_t size = 0;
    while (size < rest_.size()) {
      const CodePoint next = first_code_point(rest_.substr(size));
      if (!is_letter(next.value) && !is_digit(next.value) && next.value != '_') break;
      size += next.size;
    }
    if (size > 0) return add(Token::Kind::Name, take(size));
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return add(Token::Kind::Punctuation, take(2));
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek(0)) == kNone) {
      reject(fmt::format("unexpected character `{}`", rest_.substr(0, first_code_point(rest_).size)));
    }
    add(Token::Kind::Punctuation, take(1));
  }

  void read_number() {
    const auto digits_end = [&](size_t at) {
      while (is_decimal(peek(at)) || (peek(at) == '_' && is_decimal(peek(at + 1)))) ++at;
      return at;
    };
    const size_t integer_size = digits_end(0);
    size_t size = integer_size;
    if (tokens_.back().kind != Token::Kind::Punctuation || tokens_.back().text != ".") {  // `a.0.1` holds no float.
      if (peek(size) == '.' && is_decimal(peek(size + 1))) size = digits_end(size + 1);
      const size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_decimal(peek(exponent))) size = digits_end(exponent);
    }
    add(size == integer_size ? Token::Kind::Integer : Token::Kind::Float, take(size));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    Token token{.kind = Token::Kind::String, .text = "", .line = line_};
    const char quote = take(1)[0];
    while (!rest_.empty() && peek(0) != quote) {
      const char next = take(1)[0];
      token.text += next == '\\' ? read_escape() : std::string(1, next);
    }
    if (take(1).empty()) {
      line_ = token.line;
      reject("this string is never closed");
    }
    tokens_.push_back(std::move(token));
  }

  /// Reads what follows a backslash. As in Python, an unknown escape keeps its backslash.
  std::string read_escape() {
    const char letter = peek(0);
    if (const size_t index = std::string_view("\\'\"abfnrtv\n").find(letter); index != kNone) {
      take(1);
      return std::string(std::string_view("\\'\"\a\b\f\n\r\t\v").substr(index, 1));
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    if (!is_octal && letter != 'x' && letter != 'u' && letter != 'U') return "\\";
    if (!is_octal) take(1);
    const size_t wanted = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const std::string_view digits = rest_.substr(0, wanted);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    const size_t size = take(static_cast<size_t>(end - digits.data())).size();
    if ((!is_octal && size != wanted) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      reject(fmt::format("the escape \\{} does not name a character", letter));
    }
    return to_utf8(code);
  }

  std::string_view source_;
  std::string_view rest_;
  std::string_view name_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, std::string_view name) {
  const std::string plain = with_plain_line_ends(source);
  return Lexer(plain, name).run();
}

}  // namespace burnish::jinja
