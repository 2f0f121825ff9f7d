// The language. `trim_blocks` and `lstrip_blocks` are on, lengths and slices count code points, and lists and dicts
// cannot be changed.
//
//   Tags        if, for (with a condition and else), break, continue, set, macro, filter, raw, generation
//   Functions   dict, namespace, raise_exception, range, strftime_now (UTC, at a time that the caller fixes)
//   Filters     abs, capitalize, count, default, dictsort, escape, first, float, format, indent, int, items, join,
//   last,
//               length, list, lower, map, max, min, reject, rejectattr, replace, reverse, round, safe, select,
//               selectattr, sort, string, sum, title, tojson, trim, unique, upper
//   Tests       Jinja's, except escaped, filter, lower, test and upper
//   Strings     capitalize, count, endswith, find, format, isalnum, isalpha, isdigit, isspace, join, lower, lstrip,
//               removeprefix, removesuffix, replace, rfind, rsplit, rstrip, split, splitlines, startswith, strip,
//               title, upper
//   Lists       copy, count, index
//   Dicts       copy, get, items, keys, values
//
// These are errors: `call` and `with` blocks, recursive loops, widths in format strings, and integers beyond 64 bits.
// Three things differ from Python without an error: range() and a dict's keys(), values() and items() print as lists; a
// generator such as map's can be read twice; and a change of case maps one character to one, except for ß and İ.
#include "text/jinja/template.h"

#include <utility>

#include "core/error.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace burnish::jinja {

Template::Template(std::string_view source, std::string name)
    : name_(std::move(name)), program_(parse(source, name_)) {}

Text Template::render(Workspace& work, const Dict& variables) const {
  Interpreter interpreter(program_, work, variables);
  try {
    return interpreter.run();
  } catch (const InputError& error) {
    refuse_at(fmt::format("{}:{}", name_, interpreter.line()), error);
  }
}

}  // namespace burnish::jinja
