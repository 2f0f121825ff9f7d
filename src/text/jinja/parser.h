#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace burnish::jinja {

/// Throws an InputError that starts with "<name>:<line>: ".
Program parse(std::string_view source, std::string_view name);

}  // namespace burnish::jinja
