#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"
#include "text/tokenizer/aligned_text.h"

struct pcre2_real_code_8;

namespace burnish::tokenizer {

/// A literal text or a regular expression to search for. Threads may share it.
class Pattern {
 public:
  /// From {"String": ...} or {"Regex": ...}.
  explicit Pattern(const JsonField& field);
  static Pattern literal(std::string text);
  static Pattern regex(std::string_view expression);

  /// Replaces `matches` with the matches in valid UTF-8, left to right, without overlap.
  void find_all(std::string_view text, std::vector<Range>& matches) const;

 private:
  Pattern() = default;
  /// Returns what is wrong with the expression, or nothing.
  std::string compile(std::string_view expression);
  void find_regex(std::string_view text, std::vector<Range>& matches) const;

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> regex_;
};

/// `text` with `content` in place of each match.
AlignedText replace_all(const AlignedText& text, const Pattern& pattern, std::string_view content);

}  // namespace burnish::tokenizer
