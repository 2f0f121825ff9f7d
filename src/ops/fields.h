// Visits the fields of a plain struct, which C++20 cannot list by itself.
#pragma once

namespace burnish {

/// Stands for a field of any type in an initialiser that is never run.
struct AnyField {
  template <typename Field>
  operator Field() const;  // NOLINT(google-explicit-constructor)
};

/// A struct has as many fields as the longest initialiser that it accepts.
template <typename Aggregate, typename... Fields>
constexpr int field_count() {
  if constexpr (requires { Aggregate{Fields{}..., AnyField{}}; }) {
    return field_count<Aggregate, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

/// A struct with more fields than there are cases here does not compile.
template <typename Aggregate, typename Visit>
void for_each_field(Aggregate& aggregate, Visit& visit) {
  constexpr int kCount = field_count<Aggregate>();
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  if constexpr (kCount == 1) {
    auto& [a] = aggregate;
    each(a);
  } else if constexpr (kCount == 2) {
    auto& [a, b] = aggregate;
    each(a, b);
  } else if constexpr (kCount == 3) {
    auto& [a, b, c] = aggregate;
    each(a, b, c);
  } else if constexpr (kCount == 4) {
    auto& [a, b, c, d] = aggregate;
    each(a, b, c, d);
  } else if constexpr (kCount == 5) {
    auto& [a, b, c, d, e] = aggregate;
    each(a, b, c, d, e);
  } else if constexpr (kCount == 6) {
    auto& [a, b, c, d, e, f] = aggregate;
    each(a, b, c, d, e, f);
  } else if constexpr (kCount == 7) {
    auto& [a, b, c, d, e, f, g] = aggregate;
    each(a, b, c, d, e, f, g);
  } else if constexpr (kCount == 8) {
    auto& [a, b, c, d, e, f, g, h] = aggregate;
    each(a, b, c, d, e, f, g, h);
  } else if constexpr (kCount == 9) {
    auto& [a, b, c, d, e, f, g, h, i] = aggregate;
    each(a, b, c, d, e, f, g, h, i);
  } else if constexpr (kCount == 10) {
    auto& [a, b, c, d, e, f, g, h, i, j] = aggregate;
    each(a, b, c, d, e, f, g, h, i, j);
  } else if constexpr (kCount == 11) {
    auto& [a, b, c, d, e, f, g, h, i, j, k] = aggregate;
    each(a, b, c, d, e, f, g, h, i, j, k);
  } else if constexpr (kCount == 12) {
    auto& [a, b, c, d, e, f, g, h, i, j, k, l] = aggregate;
    each(a, b, c, d, e, f, g, h, i, j, k, l);
  } else {
    auto& [a, b, c, d, e, f, g, h, i, j, k, l, m] = aggregate;
    each(a, b, c, d, e, f, g, h, i, j, k, l, m);
  }
}

}  // namespace burnish
