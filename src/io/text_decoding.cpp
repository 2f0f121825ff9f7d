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

/// A line ends in LF, CR LF or CR.
int64_t line_of(std::string_view text, size_t offset) {
  int64_t line = 1;
  for (size_t at = 0; at < offset; ++at) {
    if (text[at] == '\n' || (text[at] == '\r' && !text.substr(at + 1).starts_with('\n'))) ++line;
  }
  return line;
}

std::string place_of(std::string_view name, std::string_view text, size_t offset) {
  return fmt::format("{}:{}", name, line_of(text, offset));
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// The size of the UTF-8 character that `bytes` start with, or 0 if they start with none.
size_t character_size(std::string_view bytes) {
  if (is_ascii(bytes[0])) return 1;
  utf8proc_int32_t character = 0;
  const auto* first = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(first, std::ssize(bytes), &character), 0);
}

size_t first_stray_byte(std::string_view bytes) {
  for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
    size = character_size(bytes.substr(at));
    if (size == 0) return at;
  }
  return kNowhere;
}

Bytes convert(std::string_view bytes, const char* encoding, std::string_view name) {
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

/// Refuses text that Windows-1252 would garble. `stray` is its first byte that is not UTF-8.
void check_is_western(std::string_view bytes, size_t stray, std::string_view name) {
  constexpr int kMostAccentedInARow = 4;
  for (size_t begin = 0, end = 0; begin < bytes.size(); begin = end + 1) {
    end = std::min(bytes.find_first_of("\r\n", begin), bytes.size());
    int64_t utf8_lead = 0;  // A pair such as ß“ is UTF-8 by chance, so a line's characters are set against its strays.
    int accented = 0;
    for (size_t at = begin; at < end;) {
      const size_t size = character_size(bytes.substr(at));
      if (!is_ascii(bytes[at])) utf8_lead += size > 0 ? 1 : -1;
      accented = size == 0 && static_cast<unsigned char>(bytes[at]) >= 0xc0 ? accented + 1 : 0;
      if (accented > kMostAccentedInARow) {
        refuse("{}: neither UTF-8 nor Western text in Windows-1252; save it as UTF-8", place_of(name, bytes, at));
      }
      at += std::max<size_t>(size, 1);
    }
    if (utf8_lead > 0) {
      refuse(
          "{}: not valid UTF-8, though line {} has UTF-8 letters; the file is damaged or mixes encodings, so save all "
          "of it as UTF-8",
          place_of(name, bytes, stray), line_of(bytes, begin));
    }
  }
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
  return text.without_prefix(text.view().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace

Bytes decode_text(const Bytes& bytes, std::string_view name, const Notify& notify) {
  const char* wide = wide_encoding(bytes.view());
  const Bytes text = wide != nullptr ? convert(bytes.view(), wide, name) : bytes;
  const std::string_view view = text.view();
  if (const size_t nul = view.find('\0'); nul != kNowhere) {
    refuse("{}: holds a NUL byte, so it is damaged or not text; save it as UTF-8 text", place_of(name, view, nul));
  }
  const size_t stray = first_stray_byte(view);
  if (stray == kNowhere) return without_mark(text);
  if (!notify || view.starts_with(kByteOrderMark)) {
    refuse("{}: not valid UTF-8; save it as UTF-8 text", place_of(name, view, stray));
  }
  check_is_western(view, stray, name);
  Bytes converted = convert(view, "Windows-1252", name);
  const size_t accent = std::ranges::find_if_not(view, is_ascii) - view.begin();
  notify(fmt::format("{}: not UTF-8, so the file is read as Windows-1252; if `{}` is wrong, save it as UTF-8",
                     place_of(name, view, accent), first_accented_word(converted.view(), accent)));
  return converted;
}

std::string read_text_file(const std::filesystem::path& path, const Notify& notify) {
  return std::string(decode_text(Bytes(read_file(path)), path.string(), notify).view());
}

}  // namespace burnish
