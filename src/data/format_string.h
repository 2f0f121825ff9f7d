#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// A Python format string whose fields are plain names.
class FormatString {
 public:
  /// Refuses a field that is none of `names`, with a message that starts with `where`.
  FormatString(std::string_view text, std::span<const std::string_view> names, std::string_view where);

  bool uses(ptrdiff_t field) const;

  /// `values` are in the order of the names.
  std::string fill(std::initializer_list<std::string_view> values) const;

 private:
  struct Piece {
    std::string literal;
    ptrdiff_t field = -1;  ///< What follows the literal.
  };
  std::vector<Piece> pieces_;
};

}  // namespace burnish
