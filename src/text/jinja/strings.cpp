#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

/// Covers the memory of a piece of a split text, which is held outside the workspace for a moment.
constexpr size_t kStepsPerPiece = 16;

/// The offset of the white space nearest to `side`, or npos.
size_t find_space(Workspace& work, std::string_view text, Side side) {
  for (size_t passed = 0; passed < text.size();) {
    work.charge();
    const bool forwards = side == Side::Left;
    const CodePoint next =
        forwards ? first_code_point(text.substr(passed)) : last_code_point(text.substr(0, text.size() - passed));
    if (is_space(next.value)) return forwards ? passed : text.size() - passed - next.size;
    passed += next.size;
  }
  return kNotFound;
}

bool is_line_break(char32_t code_point) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code_point) != kNotFound;
}

bool wants_upper(Case wanted, std::optional<char32_t> previous) {
  if (wanted == Case::Lower || wanted == Case::Upper) return wanted == Case::Upper;
  if (!previous) return true;
  if (wanted == Case::Title) return !is_lower(*previous) && !is_upper(*previous);
  return wanted == Case::WordStarts &&
         (is_space(*previous) || std::u32string_view(U"-({[<").find(*previous) != kNotFound);
}

/// The template's own bytes in `replacement` take the origin of what they replace. A message's keep theirs.
void append_in_place_of(Origin replaced, const Text& replacement, TextBuilder& out) {
  for (size_t begin = 0, end = 0; begin < replacement.size(); begin = end) {
    const Origin origin = replacement.origin(begin);
    while (end < replacement.size() && replacement.origin(end) == origin) ++end;
    out.append(replacement.view().substr(begin, end - begin),
               origin.kind() == Origin::Kind::Template ? replaced : origin);
  }
}

}  // namespace

size_t find_first(Workspace& work, std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  if (needle.size() > text.size()) return kNotFound;
  // Unlike string_view::find, memmem takes linear time on any input.
  const void* found = memmem(text.data(), text.size(), needle.data(), needle.size());
  const size_t offset =
      found == nullptr ? kNotFound : static_cast<size_t>(static_cast<const char*>(found) - text.data());
  work.charge_bytes(std::min(offset, text.size()) + needle.size());
  return offset;
}

size_t find_last(Workspace& work, std::string_view text, std::string_view needle) {
  for (; text.size() >= needle.size(); text.remove_suffix(1)) {
    work.charge_bytes(needle.size());
    if (text.ends_with(needle)) return text.size() - needle.size();
  }
  return kNotFound;
}

Text strip(Workspace& work, const Text& text, Side side, std::optional<std::string_view> characters) {
  const auto is_stripped = [&](CodePoint code_point) {
    work.charge();
    if (!characters) return is_space(code_point.value);
    return find_first(work, *characters, to_utf8(code_point.value)) != kNotFound;
  };
  std::string_view rest = text.view();
  while (side != Side::Right && !rest.empty() && is_stripped(first_code_point(rest))) {
    rest.remove_prefix(first_code_point(rest).size);
  }
  const size_t offset = text.size() - rest.size();
  while (side != Side::Left && !rest.empty() && is_stripped(last_code_point(rest))) {
    rest.remove_suffix(last_code_point(rest).size);
  }
  return text.substr(offset, rest.size());
}

std::vector<Text> split(Workspace& work, Text text, std::optional<std::string_view> separator, int64_t limit,
                        Side side) {
  if (separator && separator->empty()) refuse("cannot split at an empty separator");
  const auto find = side == Side::Left ? find_first : find_last;
  std::vector<Text> pieces;
  for (;; --limit) {
    work.charge(kStepsPerPiece);
    if (!separator) text = strip(work, text, side);
    if (limit == 0) break;
    const size_t at = separator ? find(work, text.view(), *separator) : find_space(work, text.view(), side);
    if (at == kNotFound) break;
    const Text before = text.substr(0, at);
    const Text after =
        text.substr(at + (separator ? separator->size() : first_code_point(text.view().substr(at)).size));
    pieces.push_back(side == Side::Left ? before : after);
    text = side == Side::Left ? after : before;
    limit = std::max<int64_t>(limit, -1);
  }
  if (separator || !text.empty()) pieces.push_back(text);
  if (side == Side::Right) std::ranges::reverse(pieces);
  return pieces;
}

std::vector<Text> split_lines(Workspace& work, Text text, bool keep_ends) {
  work.charge(text.size());
  std::vector<Text> lines;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.view().substr(at);
    const CodePoint next = first_code_point(rest);
    const size_t end = at + (rest.starts_with("\r\n") ? 2 : next.size);
    if (is_line_break(next.value)) {
      work.charge(kStepsPerPiece);
      lines.push_back(text.substr(0, keep_ends ? end : at));
      text = text.substr(end);
      at = 0;
    } else {
      at = end;
    }
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

Text replace(Workspace& work, Text text, std::string_view old, const Text& replacement, int64_t limit) {
  TextBuilder out(work);
  for (int64_t done = 0; done != limit; ++done) {
    size_t at = find_first(work, text.view(), old);
    // The empty string is found before each code point and at the end.
    if (old.empty() && done > 0) at = text.empty() ? kNotFound : first_code_point(text.view()).size;
    if (at == kNotFound) break;
    out.append(text.substr(0, at));
    if (at < text.size()) {
      append_in_place_of(text.origin(at), replacement, out);
    } else {
      out.append(replacement);
    }
    text = text.substr(at + old.size());
  }
  return TextBuilder::concatenate(work, out.text(), text);
}

Text change_case(Workspace& work, const Text& text, Case wanted) {
  TextBuilder out(work);
  std::optional<char32_t> previous;
  for (size_t at = 0; at < text.size();) {
    work.charge();
    const CodePoint next = first_code_point(text.view().substr(at));
    out.append(wants_upper(wanted, previous) ? to_upper(next.value) : to_lower(next.value), text.origin(at));
    previous = next.value;
    at += next.size;
  }
  return out.text();
}

Text escape_html(Workspace& work, const Text& text) {
  if (text.is_markup()) return text;
  Text escaped = text;
  for (const auto& [reserved, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    escaped = replace(work, escaped, reserved, Text(entity));
  }
  return escaped.as_markup();
}

}  // namespace burnish::jinja
