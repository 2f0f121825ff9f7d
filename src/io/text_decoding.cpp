#include "io/text_decoding.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <iconv.h>
#include <strings.h>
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

using Converter = std::unique_ptr<void, decltype(&iconv_close)>;

/// Null for a name that iconv does not know. A suffix such as //IGNORE would drop bytes in silence.
Converter open_converter(const std::string& encoding) {
  // iconv's Shift-JIS reads a backslash as a yen sign. Files are written in Microsoft's, which does not.
  const auto is_named = [&](const char* name) { return ::strcasecmp(encoding.c_str(), name) == 0; };
  const bool is_japanese = is_named("shift_jis") || is_named("shift-jis") || is_named("sjis");
  iconv_t opened = iconv_open("UTF-8", is_japanese ? "CP932" : encoding.c_str());
  Converter converter(reinterpret_cast<intptr_t>(opened) == -1 ? nullptr : opened, &iconv_close);
  if (encoding.find('/') != kNowhere) converter.reset();
  return converter;
}

Bytes convert(const Bytes& content, const std::string& encoding, std::string_view name) {
  const std::string_view bytes = content.view();
  ReadingPass pass(content);
  const Converter converter = open_converter(encoding);
  if (!converter) refuse("{}: this system cannot read {}; save it as UTF-8", name, encoding);
  char* in = const_cast<char*>(bytes.data());
  size_t in_left = bytes.size();
  Bytes text = Bytes::gather([&](OutputFile& file) {
    std::array<char, 1 << 16> buffer{};
    for (bool has_more = in_left > 0; has_more;) {
      char* out = buffer.data();
      size_t out_left = buffer.size();
      has_more = iconv(converter.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) && errno == E2BIG;
      file.write({buffer.data(), out});
      pass.advance(buffer.size());
    }
    char* out = buffer.data();
    size_t out_left = buffer.size();
    iconv(converter.get(), nullptr, nullptr, &out, &out_left);  // Some encodings hold a letter back for its accent.
    file.write({buffer.data(), out});
  });
  if (in_left == 0) return text;
  refuse("{}: not valid {}; check that this is its encoding, or save it again as UTF-8",
         place_of(name, text.view(), text.view().size()), encoding);
}

/// Empty without a byte-order mark.
std::string_view marked_encoding(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> kMarks[] = {{kByteOrderMark, "UTF-8"},
                                                                      {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                      {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                      {"\xff\xfe", "UTF-16LE"},
                                                                      {"\xfe\xff", "UTF-16BE"}};
  for (const auto& [mark, encoding] : kMarks) {
    if (bytes.starts_with(mark)) return encoding;
  }
  return {};
}

Bytes without_mark(const Bytes& text) {
  return text.part(text.view().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace

bool is_known_encoding(const std::string& name) { return open_converter(name) != nullptr; }

Bytes decode_text(const Bytes& bytes, std::string_view name, const std::optional<std::string>& encoding) {
  const std::string_view marked = marked_encoding(bytes.view());
  const std::string from = marked.empty() ? encoding.value_or("") : std::string(marked);
  const Bytes text = from.empty() || from == "UTF-8" ? bytes : convert(bytes, from, name);
  const size_t stray = first_stray_byte(text);
  if (stray == kNowhere) return without_mark(text);
  const bool is_nul = text.view()[stray] == '\0';
  const std::string key = fmt::format(", or name its encoding in the data set, as in `encoding: {}`",
                                      is_nul ? "utf-16le" : "windows-1252` or `encoding: shift_jis");
  refuse("{}: {}; save it as UTF-8 text{}", place_of(name, text.view(), stray),
         is_nul ? "holds a NUL byte, so it is damaged or not UTF-8" : "not valid UTF-8",
         encoding && from.empty() ? key : "");
}

Bytes without_fence(const Bytes& text, std::string_view name) {
  constexpr std::string_view kFence = "```";
  const std::string_view all = text.view().substr(0, text.view().find_last_not_of(" \t\r\n") + 1);
  if (!all.starts_with(kFence)) return text;
  const size_t last_line = all.find_last_of("\r\n") + 1;
  if (last_line == 0 || all.substr(last_line) != kFence)
    refuse("{}: starts with a Markdown fence that is not closed; check that it is whole, and remove that line", name);
  const size_t first = all.find_first_of("\r\n");
  return text.part(first, last_line - first);
}

std::string plain_word(std::string_view word) {
  constexpr size_t kLongestWord = 200;
  constexpr auto kOptions = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE;
  if (word.size() > kLongestWord) return std::string(word);
  utf8proc_uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &bytes,
                                 static_cast<utf8proc_option_t>(kOptions));  // NOLINT(*EnumCastOutOfRange): flags.
  const std::unique_ptr<void, decltype(&std::free)> owner(bytes, &std::free);
  std::string plain(size < 0 ? word : std::string_view(reinterpret_cast<const char*>(bytes), size));
  plain.erase(plain.find_last_not_of(" \t\r\n") + 1);
  if (plain.ends_with('.')) plain.pop_back();
  return plain.erase(0, plain.find_first_not_of(" \t\r\n"));
}

std::string read_text_file(const std::filesystem::path& path) {
  return std::string(decode_text(Bytes(read_file(path)), path.string()).view());
}

}  // namespace burnish
