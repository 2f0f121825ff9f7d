#pragma once

#include <cstdint>
#include <string_view>

#include "io/text_decoding.h"

namespace burnish {

/// Walks through a text and counts its lines, which end in LF, CR LF or CR.
class TextCursor {
 public:
  explicit TextCursor(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }
  bool at_line_end() const { return at_end() || rest_[0] == '\n' || rest_[0] == '\r'; }
  int64_t line() const { return line_; }
  std::string_view rest() const { return rest_; }

  /// What lies between an earlier copy of the cursor and here.
  std::string_view since(const TextCursor& earlier) const {
    return earlier.rest_.substr(0, earlier.rest_.size() - rest_.size());
  }

  char advance() {
    const char byte = rest_[0];
    rest_.remove_prefix(1);
    if (byte == '\n' || (byte == '\r' && !rest_.starts_with('\n'))) ++line_;
    return byte;
  }

  /// Passes `mark`, which is no line end, if it is next.
  bool skip(std::string_view mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  void skip_any_of(std::string_view bytes) {
    while (!at_end() && bytes.find(rest_[0]) != std::string_view::npos) advance();
  }

  /// Stops at `stop` or at the line's end.
  std::string_view take_until(char stop) {
    const TextCursor start = *this;
    while (!at_line_end() && rest_[0] != stop) rest_.remove_prefix(1);
    return since(start);
  }

  /// Passes the rest of the line, and the byte-order mark that joining two files leaves at the start of the next.
  std::string_view take_line() {
    const std::string_view line = take_until('\n');
    if (!at_end() && advance() == '\r' && rest_.starts_with('\n')) advance();
    skip(kByteOrderMark);
    return line;
  }

 private:
  std::string_view rest_;
  int64_t line_ = 1;
};

inline bool is_blank(std::string_view text) { return text.find_first_not_of(" \t") == std::string_view::npos; }

}  // namespace burnish
