#include "text/jinja/formatting.h"

#include "core/error.h"
#include "text/jinja/parse_number.h"
#include "text/jinja/printing.h"

namespace burnish::jinja {
namespace {

const Value& positional(std::span<const Value> values, size_t index) {
  if (index >= values.size()) refuse("the format string needs more than {} values", values.size());
  return values[index];
}

const Value& named_field(std::string_view field, const Call& call) {
  if (const auto index = parse_number<size_t>(field)) return positional(call.positional, *index);
  const Value* value = Dict{.members = call.keywords}.find(call.work, field);
  if (value == nullptr) refuse("cannot fill the field {{{:.40}}}; use {{}}, {{0}} or an argument's name", field);
  return *value;
}

}  // namespace

Text format_percent(Workspace& work, Text pattern, const Value& values) {
  work.charge_bytes(pattern.size());
  const bool is_tuple = values.list() != nullptr && values.list()->kind == List::Kind::Tuple;
  const std::span<const Value> items = is_tuple ? values.list()->items : std::span(&values, 1);
  TextBuilder out(work);
  size_t used = 0;
  for (size_t at = 0; (at = pattern.view().find('%')) != std::string_view::npos; pattern = pattern.substr(at + 2)) {
    out.append(pattern.substr(0, at));
    const std::string_view field = pattern.view().substr(at, 2);
    if (field == "%%") {
      out.append(pattern.substr(at, 1));
    } else if (field == "%s") {
      out.append(to_text(work, positional(items, used++)));
    } else if (field == "%r") {
      out.append(to_repr(work, positional(items, used++)));
    } else if (field == "%d") {
      out.append(to_text(work, positional(items, used++).require_integer()));
    } else {
      refuse("this format is not supported; use %s, %r, %d or %%");
    }
  }
  if (used != items.size()) refuse("the format string uses {} of its {} values", used, items.size());
  out.append(pattern);
  return out.text();
}

Text format_braces(Text pattern, const Call& call) {
  call.work.charge_bytes(pattern.size());
  TextBuilder out(call.work);
  size_t used = 0;
  for (size_t at = 0; (at = pattern.view().find_first_of("{}")) != std::string_view::npos;) {
    out.append(pattern.substr(0, at));
    const std::string_view rest = pattern.view().substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(pattern.substr(at, 1));
      pattern = pattern.substr(at + 2);
      continue;
    }
    const size_t close = rest.find('}');
    if (close == 0 || close == std::string_view::npos) refuse("the format string has a single `{}`", rest[0]);
    const std::string_view field = rest.substr(1, close - 1);
    out.append(to_text(call.work, field.empty() ? positional(call.positional, used++) : named_field(field, call)));
    pattern = pattern.substr(at + close + 1);
  }
  out.append(pattern);
  return out.text();
}

}  // namespace burnish::jinja
