#include "ranks/message.h"

#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace burnish {
namespace {

using Length = uint32_t;
constexpr Length kMostBytes = 8 << 20;

void append_with_length(std::string& bytes, std::string_view field) {
  const auto length = narrow<Length>(field.size());
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(field);
}

std::optional<std::string_view> take_field(std::string_view& bytes) {
  Length length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > kMostBytes) fail("a message is too long");
  if (bytes.size() - sizeof length < length) return std::nullopt;
  const std::string_view field = bytes.substr(sizeof length, length);
  bytes.remove_prefix(sizeof length + length);
  return field;
}

}  // namespace

std::string encode_message(const Message& message) {
  std::string fields;
  for (const std::string& field : message) append_with_length(fields, field);
  std::string bytes;
  append_with_length(bytes, fields);
  return bytes;
}

std::optional<Message> take_message(std::string& bytes) {
  std::string_view rest = bytes;
  std::optional<std::string_view> fields = take_field(rest);
  if (!fields) return std::nullopt;
  Message message;
  while (const auto field = take_field(*fields)) message.emplace_back(*field);
  if (!fields->empty() || message.size() < 2) fail("a message is malformed");
  bytes.erase(0, bytes.size() - rest.size());
  return message;
}

}  // namespace burnish
