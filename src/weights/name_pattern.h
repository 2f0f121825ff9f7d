#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace burnish {

/// Picks modules by name, in one of the two ways that PEFT does.
class NamePattern {
 public:
  /// Matches the name itself, and names that end in a dot and it.
  static NamePattern suffix(std::string text);

  /// Throws an InputError that puts the expression's place before `problem`.
  using Reject = std::function<void(std::string_view problem)>;

  /// Matches whole names. `reject` is called for a faulty or runaway expression.
  static NamePattern regex(std::string text, Reject reject);

  bool matches(std::string_view name) const;

  /// The same for one of the vision tower's names, which also answers to those that it has had before.
  bool matches_in_tower(const std::string& name) const;

  /// Whether its text has a word for the vision tower or its projector.
  bool mentions_tower() const;

  const std::string& text() const { return text_; }

 private:
  struct Regex;

  std::string text_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace burnish
