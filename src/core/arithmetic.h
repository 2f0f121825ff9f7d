#pragma once

#include <type_traits>

#include "core/inline.h"

namespace burnish {

template <typename T>
BURNISH_SHARED constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
BURNISH_SHARED constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace burnish
