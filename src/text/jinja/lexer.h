#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace burnish::jinja {

struct Token {
  enum class Kind {
    Data,  ///< Text outside tags, less the white space that the tags remove.
    PrintBegin,
    PrintEnd,
    BlockBegin,
    BlockEnd,
    Name,
    String,  ///< Without its quotes, and with escapes resolved.
    Integer,
    Float,
    Punctuation,
    End,
  };
  Kind kind;
  std::string text;
  int line;
};

/// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`. The last token is End. `name` is for errors.
std::vector<Token> tokenize(std::string_view source, std::string_view name);

}  // namespace burnish::jinja
