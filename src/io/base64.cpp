#include "io/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace burnish {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr std::string_view kSpaces = " \t\r\n";
constexpr uint8_t kSpace = 64;
constexpr uint8_t kNoDigit = 65;

constexpr std::array<uint8_t, 256> kValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kNoDigit);
  for (size_t i = 0; i < kDigits.size(); ++i) values[static_cast<uint8_t>(kDigits[i])] = static_cast<uint8_t>(i);
  for (const char space : kSpaces) values[static_cast<uint8_t>(space)] = kSpace;
  values['-'] = values['+'];
  values['_'] = values['/'];
  return values;
}();

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (size_t first = 0; first < bytes.size(); first += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - first);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= uint32_t{static_cast<uint8_t>(bytes[first + i])} << (16 - 8 * i);
    for (size_t i = 0; i <= count; ++i) text[first / 3 * 4 + i] = kDigits[(group >> (18 - 6 * i)) & 63];
  }
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes(text.size() / 4 * 3 + 2, '\0');
  size_t size = 0;
  uint32_t pending = 0;
  int pending_bits = 0;
  for (const char letter : text) {
    const uint8_t value = kValues[static_cast<uint8_t>(letter)];
    if (value == kSpace) continue;
    if (value == kNoDigit) return std::nullopt;
    pending = (pending << 6) | value;
    pending_bits += 6;
    if (pending_bits < 8) continue;
    pending_bits -= 8;
    bytes[size++] = static_cast<char>(pending >> pending_bits);
  }
  if (pending_bits == 6) return std::nullopt;  // One digit alone spells no byte.
  bytes.resize(size);
  return bytes;
}

}  // namespace burnish
