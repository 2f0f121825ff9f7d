#pragma once

#include <string>
#include <utility>

#include <fmt/core.h>

#include "burnish/error.h"

namespace burnish {

/// Throws an InputError. Write the message as "<file>:<line>: <what is wrong>; <what to do>".
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws an Error: the fault lies with the machine or with Burnish, not with the user's input.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// An integer conversion that fails rather than change the value.
template <typename To, typename From>
To narrow(From value) {
  if (!std::in_range<To>(value)) fail("{} is too large for a {}-bit integer", value, sizeof(To) * 8);
  return static_cast<To>(value);
}

}  // namespace burnish
