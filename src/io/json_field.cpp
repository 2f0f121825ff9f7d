#include "io/json_field.h"

#include <cmath>

#include "core/error.h"

namespace burnish {

template <typename T>
const T& JsonField::expect(std::string_view wanted) const {
  if (is_missing()) reject(fmt::format("is missing; add it as {}", wanted));
  if (!is<T>()) reject(fmt::format("must be {}, but is {}", wanted, value_->kind()));
  return *value_->get_if<T>();
}

JsonField JsonField::member(std::string_view key, const Json* value) const {
  return {value, source_, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!*this) return member(key, nullptr);
  expect<Json::Object>("an object");
  return member(key, value_->find(key));
}

const Json& JsonField::json() const {
  if (is_missing()) reject("is missing; add it");
  return *value_;
}

bool JsonField::boolean() const { return expect<bool>("true or false"); }

int64_t JsonField::integer() const {
  if (is<double>()) {  // Python writes some whole numbers as 8192.0.
    const double value = number();
    if (value == std::floor(value) && std::abs(value) < 0x1p53) return static_cast<int64_t>(value);
  }
  return expect<int64_t>("an integer");
}

int64_t JsonField::integer_in(int64_t least, int64_t most) const {
  const int64_t value = integer();
  if (value < least || value > most) reject(fmt::format("must be from {} to {}, but is {}", least, most, value));
  return value;
}

double JsonField::number() const {
  return is<int64_t>() ? static_cast<double>(*value_->get_if<int64_t>()) : expect<double>("a number");
}

const std::string& JsonField::string() const { return expect<std::string>("a string"); }

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  for (const Json& item : expect<Json::Array>("a list")) {
    fields.push_back({&item, source_, fmt::format("{}[{}]", path_, fields.size())});
  }
  return fields;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string_view, JsonField>> fields;
  for (const auto& [key, value] : expect<Json::Object>("an object")) fields.emplace_back(key, member(key, &value));
  return fields;
}

void JsonField::reject(std::string_view problem) const {
  if (path_.empty()) refuse("{}: the top-level value {}", source_, problem);
  refuse("{}: `{}` {}", source_, path_, problem);
}

}  // namespace burnish
