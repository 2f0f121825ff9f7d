#include "data/row_file.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include <iconv.h>

#include "core/error.h"
#include "io/files.h"
#include "io/json.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

/// `bytes` start with the encoding's byte-order mark.
std::string convert_to_utf8(std::string bytes, const char* encoding, std::string_view file) {
  std::string text(bytes.size() * 3 / 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    refuse("{}: this system cannot read {}; save it as UTF-8", file, encoding);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left != 0)
    refuse("{}:{}: not valid {}; save it again as UTF-8", file, 1 + std::ranges::count(text, '\n'), encoding);
  return text;
}

std::string read_text(const std::filesystem::path& path) {
  std::string bytes = read_file(path);
  for (const std::string_view magic : {"PAR1"sv, "ARROW1"sv, "PK\3\4"sv, "\x1f\x8b"sv, "\x28\xb5\x2f\xfd"sv}) {
    if (bytes.starts_with(magic)) refuse("{}: a compressed or binary file; convert it to JSON Lines", path.string());
  }
  if (bytes.starts_with("version https://git-lfs"))
    refuse("{}: only a Git LFS pointer; run `git lfs pull`", path.string());
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    return convert_to_utf8(std::move(bytes), "UTF-32", path.string());
  }
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return convert_to_utf8(std::move(bytes), "UTF-16", path.string());
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

}  // namespace

/// Walks through the text and counts lines. It finds where rows end, and leaves judging them to the parser.
class RowFile::Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) {}

  bool at_end() const { return position_ == text_.size(); }
  int64_t line() const { return line_; }
  std::string_view rest() const { return text_.substr(position_); }

  void skip_whitespace() {
    while (!at_end() && " \t\r\n"sv.find(text_[position_]) != std::string_view::npos) advance();
  }

  /// Passes `mark` and the whitespace after it, if it is next.
  bool skip(char mark) {
    if (!rest().starts_with(mark)) return false;
    advance();
    skip_whitespace();
    return true;
  }

  Row take_line() {
    const size_t begin = position_;
    while (!at_end() && text_[position_] != '\n' && text_[position_] != '\r') ++position_;
    return finish(begin, line_);
  }

  /// Up to the bracket that closes the value, or the comma or bracket after a plain one.
  Row take_value() {
    const size_t begin = position_;
    const int64_t line = line_;
    int64_t depth = 0;
    bool in_string = false;
    while (!at_end()) {
      if (!in_string && depth == 0 && position_ > begin && (rest()[0] == ',' || rest()[0] == ']')) break;
      const char byte = advance();
      if (byte == '"') in_string = !in_string;
      if (in_string) {
        if (byte == '\\' && !at_end()) advance();
      } else if (byte == '{' || byte == '[') {
        ++depth;
      } else if ((byte == '}' || byte == ']') && --depth <= 0) {
        break;
      }
    }
    return finish(begin, line);
  }

 private:
  char advance() {
    const char byte = text_[position_++];
    if (byte == '\n' || (byte == '\r' && !rest().starts_with('\n'))) ++line_;
    return byte;
  }

  Row finish(size_t begin, int64_t line) {
    const Row row{.begin = begin, .size = position_ - begin, .line = line};
    skip_whitespace();
    return row;
  }

  std::string_view text_;
  size_t position_ = 0;
  int64_t line_ = 1;
};

RowFile::RowFile(const std::filesystem::path& path) : name_(path.string()), text_(read_text(path)) {
  Cursor cursor(text_);
  cursor.skip_whitespace();
  if (cursor.skip('[')) {
    cut_array(cursor);
    return;
  }
  // A broken line must not swallow the lines after it, so brackets are counted only if the file is plainly indented.
  Cursor after_brace = cursor;
  const bool is_indented = after_brace.skip('{') && after_brace.line() > cursor.line();
  while (!cursor.at_end()) rows_.push_back(is_indented ? cursor.take_value() : cursor.take_line());
}

void RowFile::cut_array(Cursor& cursor) {
  bool expects_row = !cursor.rest().starts_with(']');
  for (; expects_row && !cursor.at_end(); expects_row = cursor.skip(',')) rows_.push_back(cursor.take_value());
  const bool is_closed = cursor.skip(']');
  if (is_closed && cursor.at_end()) return;
  // A fault inside a row throws the count of brackets off, and the parser can say where that fault is.
  for (int64_t row = 0; row < size(); ++row) parse_json(text(row), name_, rows_[row].line);
  if (is_closed) {
    refuse("{}:{}: text follows the JSON array; write one array of objects, or one object on each line", name_,
           cursor.line());
  }
  refuse("{}:{}: the JSON array {}", name_, cursor.line(),
         cursor.at_end() ? "is not closed; check that the file is whole" : "lacks a comma before this row; add it");
}

}  // namespace burnish
