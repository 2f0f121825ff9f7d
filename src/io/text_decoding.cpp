#include "io/text_decoding.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdint>
#include <memory>

#include <iconv.h>
#include <utf8proc.h>

#include "core/error.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

constexpr size_t kNowhere = std::string_view::npos;

/// "name:line" of a byte. A line ends in LF, CR LF or CR.
std::string place_of(std::string_view name, std::string_view text, size_t offset) {
  int64_t line = 1;
  for (size_t at = 0; at < offset; ++at) {
    if (text[at] == '\n' || (text[at] == '\r' && !text.substr(at + 1).starts_with('\n'))) ++line;
  }
  return fmt::format("{}:{}", name, line);
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// The size of the UTF-8 character that `bytes` start with, or 0 if they start with none.
size_t character_size(std::string_view bytes) {
  if (is_ascii(bytes[0])) return 1;
  utf8proc_int32_t character = 0;
  const auto* first = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(first, std::ssize(bytes), &character), 0);
}

/// The first byte that is NUL or not part of a UTF-8 character.
size_t first_stray_byte(const Bytes& content) {
  const std::string_view bytes = content.view();
  ReadingPass pass(content);
  for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
    size = character_size(bytes.substr(at));
    if (size == 0 || bytes[at] == '\0') return at;
    pass.advance(size);
  }
  return kNowhere;
}

[[noreturn]] void refuse_nul(std::string_view name, std::string_view text, size_t offset) {
  refuse("{}: holds a NUL byte, so it is damaged or not text; save it as UTF-8 text", place_of(name, text, offset));
}

Bytes convert(const Bytes& content, const char* encoding, std::string_view name) {
  const std::string_view bytes = content.view();
  ReadingPass pass(content);
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    refuse("{}: this system cannot read {}; save it as UTF-8", name, encoding);
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, &iconv_close);
  char* in = const_cast<char*>(bytes.data());
  size_t in_left = bytes.size();
  Bytes text = Bytes::gather([&](OutputFile& file) {
    std::array<char, 1 << 16> buffer{};
    for (bool has_more = in_left > 0; has_more;) {
      char* out = buffer.data();
      size_t out_left = buffer.size();
      has_more = iconv(opened, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) && errno == E2BIG;
      file.write({buffer.data(), out});
      pass.advance(buffer.size());
    }
  });
  if (in_left == 0) return text;
  refuse("{}: not valid UTF-8, nor valid {}; save it again as UTF-8", place_of(name, text.view(), text.view().size()),
         encoding);
}

/// Null unless a byte-order mark, or the zeros of a first character below U+0100, show UTF-16 or UTF-32.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return nullptr;
  if (bytes[0] != '\0' && bytes[1] == '\0' && bytes[3] == '\0') return "UTF-16LE";
  if (bytes[1] != '\0' && bytes[0] == '\0' && bytes[2] == '\0') return "UTF-16BE";
  return nullptr;
}

struct Position {
  size_t offset = 0;
  int64_t line = 0;
};

/// Refuses text that Windows-1252 would garble, and finds its first byte that is not ASCII. `stray` is the first that
/// is not UTF-8.
Position check_is_western(const Bytes& content, size_t stray, std::string_view name) {
  constexpr int kMostAccentedInARow = 4;
  const std::string_view bytes = content.view();
  ReadingPass pass(content);
  Position first;
  int64_t line = 1;
  for (size_t at = 0; at < bytes.size(); ++at) {
    int64_t utf8_lead = 0;  // A pair such as ß“ is UTF-8 by chance, so a line's characters are set against its strays.
    for (int accented = 0; at < bytes.size() && bytes[at] != '\n' && bytes[at] != '\r';) {
      if (bytes[at] == '\0') refuse_nul(name, bytes, at);
      const size_t size = character_size(bytes.substr(at));
      if (!is_ascii(bytes[at])) {
        utf8_lead += size > 0 ? 1 : -1;
        if (first.line == 0) first = {.offset = at, .line = line};
      }
      accented = size == 0 && static_cast<unsigned char>(bytes[at]) >= 0xc0 ? accented + 1 : 0;
      if (accented > kMostAccentedInARow) {
        refuse("{}:{}: neither UTF-8 nor Western text in Windows-1252; save it as UTF-8", name, line);
      }
      at += std::max<size_t>(size, 1);
      pass.advance(1);
    }
    if (utf8_lead > 0) {
      refuse(
          "{}: not valid UTF-8, though line {} has UTF-8 letters; the file is damaged or mixes encodings, so save all "
          "of it as UTF-8",
          place_of(name, bytes, stray), line);
    }
    if (!bytes.substr(at).starts_with("\r\n")) ++line;
  }
  return first;
}

/// The letters around the first that is not ASCII, by which the user can judge the guess.
std::string_view first_accented_word(std::string_view text, size_t at) {
  constexpr size_t kMostBefore = 12;
  constexpr size_t kMostBytes = 30;
  const auto is_in_word = [](char byte) { return !is_ascii(byte) || std::isalpha(byte) != 0; };
  size_t begin = at;
  while (begin > 0 && at - begin < kMostBefore && is_in_word(text[begin - 1])) --begin;
  while (at < text.size() && at - begin < kMostBytes && is_in_word(text[at])) at += character_size(text.substr(at));
  return text.substr(begin, at - begin);
}

Bytes without_mark(const Bytes& text) {
  return text.part(text.view().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace

Bytes decode_text(const Bytes& bytes, std::string_view name, const Notify& notify) {
  const char* wide = wide_encoding(bytes.view());
  const Bytes text = wide != nullptr ? convert(bytes, wide, name) : bytes;
  const std::string_view view = text.view();
  const size_t stray = first_stray_byte(text);
  if (stray == kNowhere) return without_mark(text);
  if (view[stray] == '\0') refuse_nul(name, view, stray);
  if (!notify || view.starts_with(kByteOrderMark)) {
    refuse("{}: not valid UTF-8; save it as UTF-8 text", place_of(name, view, stray));
  }
  const Position accent = check_is_western(text, stray, name);
  Bytes converted = convert(text, "Windows-1252", name);
  notify(fmt::format("{}:{}: not UTF-8, so the file is read as Windows-1252; if `{}` is wrong, save it as UTF-8", name,
                     accent.line, first_accented_word(converted.view(), accent.offset)));
  return converted;
}

std::string read_text_file(const std::filesystem::path& path, const Notify& notify) {
  return std::string(decode_text(Bytes(read_file(path)), path.string(), notify).view());
}

}  // namespace burnish
