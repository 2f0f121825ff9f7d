#pragma once

#include "text/jinja/builtins.h"

// Python's format strings, without widths and precisions. Those are refused.
namespace burnish::jinja {

/// `pattern % values` with %s, %r, %d and %%.
Text format_percent(Workspace& work, Text pattern, const Value& values);

/// `pattern.format(...)` with {}, {0} and {name}.
Text format_braces(Text pattern, const Call& call);

}  // namespace burnish::jinja
