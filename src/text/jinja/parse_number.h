#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace burnish::jinja {

/// The number that the whole of `digits` spells, if it spells one that fits.
template <typename Number>
std::optional<Number> parse_number(std::string_view digits) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

}  // namespace burnish::jinja
