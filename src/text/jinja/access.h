#pragma once

#include <string_view>

#include "text/jinja/value.h"

// Taking parts of values. A missing part is Undefined, but asking an Undefined for a part is an error.
namespace burnish::jinja {

/// `subject.name`: a method if there is one, and otherwise a member.
Value get_attribute(Workspace& work, const Value& subject, std::string_view name);

/// `subject[key]`: a member or item if there is one, and otherwise a method.
Value get_item(Workspace& work, const Value& subject, const Value& key);

/// Follows a path such as "function.name" or "content.0", as the `attribute` argument of filters does.
Value get_path(Workspace& work, Value subject, const Value& path);

/// `subject[start:stop:step]`. A part that is left out is None.
Value get_slice(Workspace& work, const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace burnish::jinja
