#include "io/json.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace burnish {
namespace {

void write_string(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  out += '"';
  for (const char c : text) {
    if (const size_t at = kEscaped.find(c); at != std::string_view::npos) {
      out += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

/// The shortest text that reads back as the same value, and as a float rather than an integer.
std::string float_text(double value) {
  if (!std::isfinite(value)) return "null";
  std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void write(const Json& json, int indent, int depth, std::string& out) {
  const auto new_line = [&](int level) {
    if (indent >= 0) out.append("\n").append(static_cast<size_t>(indent) * level, ' ');
  };
  const auto write_items = [&](const auto& items, std::string_view brackets, const auto& write_item) {
    out += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) out += ',';
      new_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) new_line(depth);
    out += brackets[1];
  };

  if (const auto* array = json.get_if<Json::Array>()) {
    write_items(*array, "[]", [&](const Json& item) { write(item, indent, depth + 1, out); });
  } else if (const auto* object = json.get_if<Json::Object>()) {
    write_items(*object, "{}", [&](const auto& member) {
      write_string(member.first, out);
      out += indent >= 0 ? ": " : ":";
      write(member.second, indent, depth + 1, out);
    });
  } else if (const auto* text = json.get_if<std::string>()) {
    write_string(*text, out);
  } else if (const auto* integer = json.get_if<int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* number = json.get_if<double>()) {
    out += float_text(*number);
  } else if (const auto* flag = json.get_if<bool>()) {
    out += *flag ? "true" : "false";
  } else {
    out += "null";
  }
}

}  // namespace

Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;
bool Json::operator==(const Json& other) const { return value_ == other.value_; }

const Json* Json::find(std::string_view key) const {
  const auto* object = get_if<Object>();
  if (object == nullptr) return nullptr;
  const auto found = std::find_if(object->rbegin(), object->rend(), [key](const auto& m) { return m.first == key; });
  return found == object->rend() ? nullptr : &found->second;
}

void Json::set(std::string_view key, Json value) {
  if (is_null()) value_ = Object{};
  auto* object = get_if<Object>();
  if (object == nullptr) fail("cannot set `{}` in {}", key, kind());
  if (const Json* existing = find(key)) {
    *const_cast<Json*>(existing) = std::move(value);
  } else {
    object->emplace_back(key, std::move(value));
  }
}

std::string_view Json::kind() const {
  constexpr std::string_view kKinds[] = {"null",     "a boolean", "an integer", "a number",
                                         "a string", "a list",    "an object"};
  return kKinds[value_.index()];
}

std::string Json::dump(int indent) const {
  std::string out;
  write(*this, indent, 0, out);
  return out;
}

}  // namespace burnish
