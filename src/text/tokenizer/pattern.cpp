#include "text/tokenizer/pattern.h"

#include <new>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/error.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

std::string error_text(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

/// The files are written for Oniguruma. This names a construct that PCRE2 would accept with another meaning.
std::string_view foreign_construct(std::string_view expression) {
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view rest = expression.substr(i);
    for (const std::string_view construct : {"&&", "\\h", "\\H", "\\K", "(?m"}) {
      if (rest.starts_with(construct)) return construct;
    }
    if (rest[0] == '\\') ++i;
    if (rest[0] == '{') {
      const size_t close = rest.find_first_not_of("0123456789,", 1);
      if (close != std::string_view::npos && rest.substr(close).starts_with("}+")) return rest.substr(0, close + 2);
    }
  }
  return {};
}

}  // namespace

Pattern::Pattern(const JsonField& field) {
  if (const JsonField expression = field["Regex"]) {
    const std::string problem = compile(expression.string());
    if (!problem.empty()) expression.reject(fmt::format("cannot be used ({}); rewrite the expression", problem));
  } else {
    literal_ = field["String"].string();
    if (literal_.empty()) field["String"].reject("is empty; give the text to look for");
  }
}

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  Pattern pattern;
  if (const std::string problem = pattern.compile(expression); !problem.empty()) fail("PCRE2: {}", problem);
  return pattern;
}

std::string Pattern::compile(std::string_view expression) {
  if (const std::string_view construct = foreign_construct(expression); !construct.empty()) {
    return fmt::format("`{}` is not supported", construct);
  }
  int error = 0;
  size_t position = 0;
  regex_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &position, nullptr),
      pcre2_code_free);
  if (!regex_) return fmt::format("{} at offset {}", error_text(error), position);
  pcre2_jit_compile(regex_.get(), PCRE2_JIT_COMPLETE);  // Where there is no JIT, matching is only slower.
  return {};
}

void Pattern::find_all(std::string_view text, std::vector<Range>& matches) const {
  matches.clear();
  if (regex_) {
    const std::optional<std::string> changed = with_stand_ins(text);
    find_regex(changed ? *changed : text, matches);
    return;
  }
  for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_, matches.back().end)) {
    matches.push_back({static_cast<uint32_t>(at), static_cast<uint32_t>(at + literal_.size())});
  }
}

void Pattern::find_regex(std::string_view text, std::vector<Range>& matches) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const size_t* bounds = pcre2_get_ovector_pointer(data.get());
  for (size_t from = 0; from < text.size();) {
    const int result = pcre2_match(regex_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, data.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) refuse("the tokenizer's regular expression gave up ({}); shorten the text", error_text(result));
    const Range match{static_cast<uint32_t>(bounds[0]), static_cast<uint32_t>(bounds[1])};
    if (!match.empty() || matches.empty() || matches.back().end != match.begin) matches.push_back(match);
    from = match.end;
    if (match.empty() && from < text.size()) from += character_size(text[from]);
  }
}

AlignedText replace_all(const AlignedText& text, const Pattern& pattern, std::string_view content) {
  std::vector<Range> matches;
  pattern.find_all(text.text(), matches);
  AlignedText result = text.emptied();
  uint32_t done = 0;
  for (const Range match : matches) {
    result.append(text, {done, match.begin});
    const uint32_t neighbour = std::min(match.begin, text.size() - 1);
    result.append(content, text.source(match.empty() ? Range{neighbour, neighbour + 1} : match));
    done = match.end;
  }
  result.append(text, {done, text.size()});
  return result;
}

}  // namespace burnish::tokenizer
