#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json.h"

namespace burnish {

/// A place in a user's JSON document. Each accessor returns the value there or throws an InputError such as
/// "config.json: `rope_scaling.factor` must be a number, but is a string". The document must outlive the field.
class JsonField {
 public:
  /// `source` starts every message: a path, or "path:line" for one row of a file.
  JsonField(const Json& document, std::string source) : value_(&document), source_(std::move(source)) {}
  JsonField(Json&& document, std::string source) = delete;

  /// A member of this object. It may be missing, and so may this field.
  JsonField operator[](std::string_view key) const;

  /// The same place with another value, such as the JSON that a string here spells.
  JsonField holding(const Json& value) const { return {&value, source_, path_}; }
  JsonField holding(Json&& value) const = delete;

  bool is_missing() const { return value_ == nullptr; }
  /// Present and not null.
  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  template <typename T>
  bool is() const {
    return value_ != nullptr && value_->get_if<T>() != nullptr;
  }

  const Json& json() const;
  bool boolean() const;
  int64_t integer() const;
  int64_t integer_in(int64_t least, int64_t most) const;
  double number() const;
  const std::string& string() const;
  std::vector<JsonField> items() const;
  std::vector<std::pair<std::string_view, JsonField>> members() const;

  /// These give `fallback` for a missing or null field.
  bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }
  int64_t integer_or(int64_t fallback) const { return *this ? integer() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  std::string string_or(std::string_view fallback) const { return *this ? string() : std::string(fallback); }

  /// Throws "<source>: `<path>` <problem>".
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  JsonField(const Json* value, std::string source, std::string path)
      : value_(value), source_(std::move(source)), path_(std::move(path)) {}

  JsonField member(std::string_view key, const Json* value) const;
  template <typename T>
  const T& expect(std::string_view wanted) const;

  const Json* value_;
  std::string source_;
  std::string path_;
};

/// A list's items, a single value as a list of one, or nothing for a missing or null field.
std::vector<JsonField> one_or_many(const JsonField& field);

}  // namespace burnish
