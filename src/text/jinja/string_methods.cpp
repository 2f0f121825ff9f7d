#include <algorithm>
#include <vector>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

Value list_of(Workspace& work, const std::vector<Text>& pieces) {
  return make_list(work, std::vector<Value>(pieces.begin(), pieces.end()));
}

/// The part of a string to which the optional arguments `start` and `end` confine a search.
Text searched_part(Workspace& work, const Value& subject, const Value& start, const Value& end) {
  if (start.is_missing() && end.is_missing()) return *subject.text();
  return get_slice(work, subject, start.integer_or(0), end.is_missing() ? None{} : end, None{}).require_text();
}

template <Side End>
Value stripped(const Value& subject, const Call& call) {
  const auto [characters] = call.bind("chars");
  return strip(call.work, *subject.text(), End, characters.optional_text());
}

template <Side From>
Value pieces(const Value& subject, const Call& call) {
  const auto [separator, limit] = call.bind("sep", "maxsplit");
  return list_of(call.work, split(call.work, *subject.text(), separator.optional_text(), limit.integer_or(-1), From));
}

Value lines(const Value& subject, const Call& call) {
  const auto [keep_ends] = call.bind("keepends");
  return list_of(call.work, split_lines(call.work, *subject.text(), keep_ends.is_true()));
}

bool has_at(Workspace& work, const Text& text, const Value& affix, Side end) {
  const std::string_view bytes = affix.require_text().view();
  work.charge_bytes(bytes.size());
  return end == Side::Left ? text.view().starts_with(bytes) : text.view().ends_with(bytes);
}

template <Side End>
Value has_affix(const Value& subject, const Call& call) {
  const auto [affix, start, end] = call.bind("affix", "start", "end");
  const Text text = searched_part(call.work, subject, start, end);
  const std::span<const Value> choices = affix.list() != nullptr ? affix.list()->items : std::span(&affix, 1);
  return std::ranges::any_of(choices, [&](const Value& choice) { return has_at(call.work, text, choice, End); });
}

template <Side End>
Value without_affix(const Value& subject, const Call& call) {
  const auto [affix] = call.bind("affix");
  const Text& text = *subject.text();
  if (!has_at(call.work, text, affix, End)) return text;
  return text.substr(End == Side::Left ? affix.text()->size() : 0, text.size() - affix.text()->size());
}

template <Side From>
Value position(const Value& subject, const Call& call) {
  const auto [needle, start, end] = call.bind("sub", "start", "end");
  const std::string_view part = searched_part(call.work, subject, start, end).view();
  const size_t at = (From == Side::Left ? find_first : find_last)(call.work, part, needle.require_text().view());
  if (at == std::string_view::npos) return int64_t{-1};
  const auto skipped = static_cast<size_t>(part.data() - subject.text()->view().data());
  return length_of(call.work, subject.text()->substr(0, skipped + at));
}

Value count(const Value& subject, const Call& call) {
  const auto [needle, start, end] = call.bind("sub", "start", "end");
  const Text text = searched_part(call.work, subject, start, end);
  if (needle.require_text().empty()) return length_of(call.work, text) + 1;
  return split(call.work, text, needle.text()->view(), -1, Side::Left).size() - 1;
}

Value replaced(const Value& subject, const Call& call) {
  const auto [old, replacement, limit] = call.bind("old", "new", "count");
  return replace(call.work, *subject.text(), old.require_text().view(), replacement.require_text(),
                 limit.integer_or(-1));
}

Value join(const Value& subject, const Call& call) {
  const auto [parts] = call.bind("iterable");
  for (const Value& part : items_of(call.work, parts)) part.require_text();
  return call_builtin(find_filter("join"), parts, {.work = call.work, .name = call.name, .positional = {&subject, 1}});
}

Value format(const Value& subject, const Call& call) { return format_braces(*subject.text(), call); }

template <Case Wanted>
Value in_case(const Value& subject, const Call& call) {
  call.bind();
  return change_case(call.work, *subject.text(), Wanted);
}

bool is_letter_or_digit(char32_t code_point) { return is_letter(code_point) || is_digit(code_point); }

template <bool (*Holds)(char32_t)>
Value consists_of(const Value& subject, const Call& call) {
  call.bind();
  std::string_view rest = subject.text()->view();
  call.work.charge(rest.size());
  while (!rest.empty() && Holds(first_code_point(rest).value)) rest.remove_prefix(first_code_point(rest).size);
  return rest.empty() && subject.is_true();
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"capitalize", in_case<Case::Capitalized>},
    {"count", count},
    {"endswith", has_affix<Side::Right>},
    {"find", position<Side::Left>},
    {"format", format},
    {"isalnum", consists_of<is_letter_or_digit>},
    {"isalpha", consists_of<is_letter>},
    {"isdigit", consists_of<is_digit>},
    {"isspace", consists_of<is_space>},
    {"join", join},
    {"lower", in_case<Case::Lower>},
    {"lstrip", stripped<Side::Left>},
    {"removeprefix", without_affix<Side::Left>},
    {"removesuffix", without_affix<Side::Right>},
    {"replace", replaced},
    {"rfind", position<Side::Right>},
    {"rsplit", pieces<Side::Right>},
    {"rstrip", stripped<Side::Right>},
    {"split", pieces<Side::Left>},
    {"splitlines", lines},
    {"startswith", has_affix<Side::Left>},
    {"strip", stripped<Side::Both>},
    {"title", in_case<Case::Title>},
    {"upper", in_case<Case::Upper>},
});

}  // namespace

std::span<const Builtin> string_methods() { return kMethods; }

}  // namespace burnish::jinja
