#include "io/json_field.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "platform/files.h"

namespace burnish {
namespace {

constexpr std::string_view kWhole = "the top-level value";

/// The offset of the quote that closes the string that opens at `at`.
size_t closing_quote(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return std::min(at, text.size());
}

/// The offset in a JSON text of the value at `path`, or else of the innermost one on the way to it.
size_t offset_of(std::string_view text, std::string_view path) {
  struct Container {
    std::string path;
    bool is_list = false;
    int64_t items = 0;
  };
  std::vector<Container> open;
  std::string here;
  size_t found = 0;
  bool starts_item = false;
  for (size_t at = 0; at < text.size() && open.size() <= kMaxJsonDepth; ++at) {
    const char byte = text[at];
    if (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n') continue;
    const size_t last = byte == '"' ? closing_quote(text, at) : at;
    if (std::exchange(starts_item, byte == ',' || byte == '{' || byte == '[') && !open.empty()) {
      Container& parent = open.back();
      const std::string_view key = text.substr(at + 1, last > at ? last - at - 1 : 0);
      here = parent.is_list ? fmt::format("{}[{}]", parent.path, parent.items++)
                            : fmt::format("{}{}{}", parent.path, open.size() > 1 ? "." : "", key);
      if (path == here || (path.starts_with(here) && (path[here.size()] == '.' || path[here.size()] == '[')))
        found = at;
    }
    if (byte == '{' || byte == '[') open.push_back({.path = here, .is_list = byte == '['});
    if ((byte == '}' || byte == ']') && !open.empty()) open.pop_back();
    at = last;
  }
  return found;
}

/// A Json holds no positions, so a .json file is read again for the line. Any other source stays as it is.
std::string with_line(const std::string& source, std::string_view path) {
  std::error_code error;
  if (!source.ends_with(".json") || !std::filesystem::is_regular_file(source, error)) return source;
  const MappedFile file(source);
  const std::string_view before = file.text().substr(0, offset_of(file.text(), path));
  return fmt::format("{}:{}", source, 1 + std::ranges::count(before, '\n'));
}

}  // namespace

template <typename T>
const T& JsonField::expect(std::string_view wanted) const {
  if (is_missing()) reject(fmt::format("is missing; add it as {}", wanted));
  if (!is<T>()) {
    refuse_value(with_line(source_, path_), path_, kWhole, fmt::format("must be {}, but is {}", wanted, value_->kind()),
                 value_->is_null() ? ErrorCode::NullValue : ErrorCode::WrongType);
  }
  return *value_->get_if<T>();
}

JsonField JsonField::member(std::string_view key, const Json* value) const {
  constexpr size_t kLongestPath = 300;  // Each item and member below a key gets a copy of it.
  std::string path = path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
  if (path.size() > kLongestPath) path = fmt::format("{:.{}}", path, kLongestPath);
  return {value, source_, std::move(path)};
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
  refuse_value(with_line(source_, path_), path_, kWhole, problem,
               is_missing() ? ErrorCode::MissingValue : ErrorCode::BadValue);
}

std::vector<JsonField> one_or_many(const JsonField& field) {
  if (!field) return {};
  return field.is<Json::Array>() ? field.items() : std::vector{field};
}

}  // namespace burnish
