#pragma once

#include <cstddef>
#include <cstdint>

namespace burnish::jinja {

/// Who wrote a byte. The default is the template itself, outside any loop over messages.
class Origin {
 public:
  enum class Kind : uint32_t {
    Template,  ///< The template's own text, or a variable such as `eos_token`.
    Label,     ///< A message's `role` or `name`.
    Content,   ///< Any other value of a message.
  };

  Origin() = default;
  /// With Kind::Template, `message` is the one that the template was looping over when it wrote the byte. The caller
  /// may number single texts of a message too, after the messages.
  Origin(Kind kind, size_t message) : bits_(static_cast<uint32_t>(message + 1) << 2 | static_cast<uint32_t>(kind)) {}

  Kind kind() const { return static_cast<Kind>(bits_ & 3); }
  bool has_message() const { return bits_ != 0; }
  size_t message() const { return (bits_ >> 2) - 1; }
  bool operator==(const Origin&) const = default;

 private:
  uint32_t bits_ = 0;
};

}  // namespace burnish::jinja
