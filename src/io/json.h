#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace burnish {

/// A JSON value whose objects keep the order of their keys. It stands in front of the parser library, which is slow to
/// compile. To read a user's file with errors that say where, go through JsonField.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  // Out of line, so that each user does not compile the variant's recursive members again.
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();
  bool operator==(const Json& other) const;

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }

  /// The value if it is a T, and otherwise null. T is bool, int64_t, double, std::string, Array or Object.
  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&value_);
  }
  template <typename T>
  T* get_if() {
    return std::get_if<T>(&value_);
  }

  /// The member called `key`, or null if there is none or this is no object. Of repeated keys the last wins, as in
  /// Python. The search is linear: iterate over large objects.
  const Json* find(std::string_view key) const;

  /// Adds or replaces a member. A null value becomes an object first.
  void set(std::string_view key, Json value);

  /// "a string", "a list", "null" and so on, for messages.
  std::string_view kind() const;

  /// On one line without spaces, or indented. Numbers keep every digit; NaN and infinities are written as null.
  std::string dump(int indent = -1) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

/// Deeper nesting is refused, so that no reader of a Json can run out of stack.
inline constexpr size_t kMaxJsonDepth = 200;

/// Parses UTF-8 text that begins on line `first_line` of `file`. Throws an InputError with file, line and column.
Json parse_json(std::string_view text, std::string_view file, int64_t first_line = 1);

Json read_json(const std::filesystem::path& path);

}  // namespace burnish
