// The filters that make text, and `default`.

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace burnish::jinja {
namespace {

/// An indentation, which is given as itself or as a number of spaces.
Text indentation(Workspace& work, const Value& width) {
  return width.is<Text>() ? *width.text() : apply(work, Operator::Multiply, Text(" "), width).require_text();
}

Value or_default(const Value& subject, const Call& call) {
  const auto [fallback, replaces_false] = call.bind("default_value", "boolean");
  if (!subject.is<Undefined>() && (subject.is_true() || !replaces_false.is_true())) return subject;
  return call.positional.empty() && fallback.is<Undefined>() ? Text() : fallback;
}

Value string(const Value& subject, const Call& call) {
  call.bind();
  return to_text(call.work, subject);
}

Value safe(const Value& subject, const Call& call) { return string(subject, call).require_text().as_markup(); }

Value escape(const Value& subject, const Call& call) {
  return escape_html(call.work, string(subject, call).require_text());
}

template <Case Wanted>
Value with_case(const Value& subject, const Call& call) {
  return change_case(call.work, string(subject, call).require_text(), Wanted);
}

Value trim(const Value& subject, const Call& call) {
  const auto [characters] = call.bind("chars");
  return strip(call.work, to_text(call.work, subject), Side::Both, characters.optional_text());
}

Value replace_text(const Value& subject, const Call& call) {
  const auto [old, replacement, count] = call.bind("old", "new", "count");
  return replace(call.work, to_text(call.work, subject), to_text(call.work, old).view(),
                 to_text(call.work, replacement), count.integer_or(-1));
}

Value indent(const Value& subject, const Call& call) {
  const auto [width, indents_first, indents_blank] = call.bind("width", "first", "blank");
  const Text margin = width.is<Undefined>() ? Text("    ") : indentation(call.work, width);
  const Text text = TextBuilder::concatenate(call.work, subject.require_text(), Text("\n"));
  TextBuilder out(call.work);
  bool is_first = true;
  for (const Text& line : split_lines(call.work, text, false)) {
    if (!is_first) out.append("\n");
    if (is_first ? indents_first.is_true() : !line.empty() || indents_blank.is_true()) out.append(margin);
    out.append(line);
    is_first = false;
  }
  return out.text();
}

Value format_filter(const Value& subject, const Call& call) {
  if (!call.keywords.empty()) refuse("the `format` filter takes no named arguments");
  return format_percent(call.work, to_text(call.work, subject),
                        make_list(call.work, call.positional, List::Kind::Tuple));
}

/// Transformers replaces Jinja's filter with Python's `json.dumps`, which leaves HTML alone.
Value tojson(const Value& subject, const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.is_true(), .sort_keys = sort_keys.is_true()};
  if (!width.is_missing()) {
    style.indent = indentation(call.work, width).view();
    style.item_separator = ",";
  }
  if (!separators.is_missing()) {
    const std::span<const Value> pair = items_of(call.work, separators);
    if (pair.size() != 2) refuse("`separators` must be two strings");
    style.item_separator = pair[0].require_text().view();
    style.key_separator = pair[1].require_text().view();
  }
  return to_json(call.work, subject, style);
}

constexpr auto kTextFilters = std::to_array<Builtin>({
    {"capitalize", with_case<Case::Capitalized>},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"format", format_filter},
    {"indent", indent},
    {"lower", with_case<Case::Lower>},
    {"replace", replace_text},
    {"safe", safe},
    {"string", string},
    {"title", with_case<Case::WordStarts>},
    {"tojson", tojson},
    {"trim", trim},
    {"upper", with_case<Case::Upper>},
});

}  // namespace

std::span<const Builtin> text_filters() { return kTextFilters; }

}  // namespace burnish::jinja
