#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "burnish/error.h"

namespace burnish {

/// What an error has beside its words.
struct Hints {
  ErrorCode code = ErrorCode::Other;
  std::vector<SuggestedOption> suggestions{};
};

/// The message is written as "{}:{}: <problem>; <remedy>". The place and the remedy are optional, and only the
/// message's own punctuation divides the parts, never that of an argument.
[[noreturn]] void throw_input_error(fmt::string_view message, fmt::format_args args, const Hints* hints = nullptr);
[[noreturn]] void throw_error(fmt::string_view message, fmt::format_args args, const Hints* hints = nullptr);

/// Throws an InputError.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw_input_error(message, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void refuse(const Hints& hints, fmt::format_string<Args...> message, Args&&... args) {
  throw_input_error(message, fmt::make_format_args(args...), &hints);
}

/// Throws an Error: the fault lies with the machine or with Burnish, not with the user's input.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw_error(message, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void fail(const Hints& hints, fmt::format_string<Args...> message, Args&&... args) {
  throw_error(message, fmt::make_format_args(args...), &hints);
}

/// Throws `error` again as an InputError at an outer place, such as the key that named the file.
[[noreturn]] void refuse_at(std::string place, const Error& error);

/// Refuses the value of `key`, or without one the `whole`. `verdict` is as in "must be below 1; lower it", and has
/// anything of the user's in backticks.
[[noreturn]] void refuse_value(std::string place, const std::string& key, std::string_view whole,
                               std::string_view verdict, ErrorCode code);

/// An integer conversion that fails rather than change the value.
template <typename To, typename From>
To narrow(From value) {
  if (!std::in_range<To>(value)) fail("{} is too large for a {}-bit integer", value, sizeof(To) * 8);
  return static_cast<To>(value);
}

}  // namespace burnish
