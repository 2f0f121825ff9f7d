#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace burnish::jinja {

/// Python's `str` and `repr`.
Text to_text(Workspace& work, const Value& value);
Text to_repr(Workspace& work, const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent{};
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

Text to_json(Workspace& work, const Value& value, const JsonStyle& style);

}  // namespace burnish::jinja
