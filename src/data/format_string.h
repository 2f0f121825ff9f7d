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
  struct Piece {
    std::string literal;
    ptrdiff_t field = -1;  ///< The index of the name that follows the literal, if one does.
  };

  /// Refuses a field that is none of `names`, with a message that starts with `where`.
  FormatString(std::string_view text, std::span<const std::string_view> names, std::string_view where);

  /// Any text in braces is a field.
  FormatString(std::string_view text, std::string_view where);

  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Piece>& pieces() const { return pieces_; }
  bool uses(ptrdiff_t field) const;

  /// `values` are in the order of the names.
  std::string fill(std::initializer_list<std::string_view> values) const;

  /// The same, but an empty value at either end takes the white space beside it along.
  std::string fill_tidily(std::span<const std::string> values) const;

 private:
  void parse(std::string_view text, std::string_view where, bool takes_any_name);

  std::vector<std::string> names_;
  std::vector<Piece> pieces_;
};

}  // namespace burnish
