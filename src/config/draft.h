#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/config.h"

namespace burnish {

/// A config with one data set, as it is being written for a person to read.
class Draft {
 public:
  /// The user's settings win over any others. Throws an InputError for a nested key outside `datasets.0`.
  explicit Draft(std::span<const Override> given);

  bool is_given(std::string_view key) const;
  /// Whether the user gave the key an empty value.
  bool is_unset(std::string_view key) const;

  /// Adds or changes a key, unless the user gave it. Keys of one `group` make a paragraph, and groups go in order.
  /// `value` is as on a command line, and if it is empty the key is left out.
  void set(int group, std::string_view key, std::string value, std::string comment = {});

  std::string text() const;

  static constexpr int kDataGroup = 1;
  static constexpr int kLastGroup = 9;

 private:
  struct Line {
    std::string key;
    std::string value;
    std::string comment;
    int group = kLastGroup;
    bool is_given = false;
  };

  const Line* given(std::string_view key) const;

  std::vector<Line> lines_;
};

}  // namespace burnish
