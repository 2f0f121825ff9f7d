#include "io/text_decoding.h"

#include <random>

#include "core/error.h"
#include "io/json.h"
#include "support/testing.h"

namespace burnish {
namespace {

using namespace std::string_literals;

std::string notice;

std::string decoded(const std::string& bytes) {
  notice.clear();
  return std::string(decode_text(Bytes(bytes), "f", [](const std::string& text) { notice = text; }).view());
}

std::string as_utf8(std::u32string_view text) {
  std::string bytes;
  for (const char32_t letter : text) {
    const int following = letter < 0x80 ? 0 : letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    bytes += static_cast<char>((following == 0 ? 0 : 0xff80 >> following) | letter >> (6 * following));
    for (int i = following - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | (letter >> (6 * i) & 0x3f));
  }
  return bytes;
}

/// UTF-16 if `width` is 2, and UTF-32 if it is 4.
std::string as_wide(std::u32string_view text, int width, bool big_endian) {
  std::string bytes;
  const auto put = [&](char32_t unit) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(unit >> (8 * (big_endian ? width - 1 - i : i)));
  };
  for (const char32_t letter : text) {
    const bool is_pair = width == 2 && letter >= 0x10000;
    if (is_pair) put(0xd800 + ((letter - 0x10000) >> 10));
    put(is_pair ? 0xdc00 + (letter & 0x3ff) : letter);
  }
  return bytes;
}

std::u32string random_text(std::mt19937& random, size_t length) {
  constexpr char32_t kEnds[] = {0x80, 0x800, 0x10000, 0x110000};
  std::u32string text = U"{\"";
  while (text.size() < length) {
    const char32_t letter = random() % kEnds[random() % 4];
    if (letter != 0 && (letter < 0xd800 || letter > 0xdfff)) text += letter;
  }
  return text;
}

TEST(TextDecoding, AnyTextSurvivesEachUnicodeForm) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::u32string text = random_text(random, round == 0 ? 100'000 : random() % 50);
    const std::string utf8 = as_utf8(text);
    ASSERT_EQ(decoded(utf8), utf8);
    ASSERT_EQ(decoded(as_utf8(U"\uFEFF" + text)), utf8);
    for (const bool big_endian : {false, true}) {
      ASSERT_EQ(decoded(as_wide(text, 2, big_endian)), utf8);
      ASSERT_EQ(decoded(as_wide(U"\uFEFF" + text, 2, big_endian)), utf8);
      ASSERT_EQ(decoded(as_wide(U"\uFEFF" + text, 4, big_endian)), utf8);
    }
    ASSERT_EQ(notice, "");
  }
}

TEST(TextDecoding, AnyBytesGiveValidTextOrARefusalWithALine) {
  const std::string alphabet = "aaaa \n\r\0\xff\xfe\xef\xbb\xbf\xc3\xa9\xe9\x81\x93\xd8\xdc\xf0\x9f"s;
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes;
    for (size_t left = random() % 10; left > 0; --left) bytes += alphabet[random() % alphabet.size()];
    std::string text;
    try {
      text = decoded(bytes);
    } catch (const InputError& error) {
      ASSERT_TRUE(std::isdigit(error.what()[2])) << error.what();
      continue;
    }
    ++accepted;
    ASSERT_EQ(parse_json(Json(text).dump(), "f"), Json(text));  // The JSON parser takes only valid UTF-8.
    ASSERT_EQ(text.find('\0'), std::string::npos);
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_LT(accepted, 4000);
}

TEST(TextDecoding, ReadsWindows1252AndSaysSo) {
  EXPECT_EQ(decoded("a\r\nun caf\xe9, 5 \x80\r\n\x84gro\xdf\x93"), "a\r\nun café, 5 €\r\n„groß“");
  EXPECT_TRUE(notice.starts_with("f:2: ")) << notice;
  EXPECT_NE(notice.find("Windows-1252; if `café`"), std::string::npos) << notice;
  EXPECT_TRUE(is_refused([] { decode_text(Bytes("a\ncaf\xe9"s), "f"); }, {"f:2", "not valid UTF-8"}));
}

TEST(TextDecoding, RefusesWhatItWouldGarble) {
  EXPECT_TRUE(is_refused([] { decoded("caf\xe9\nnaïve\n"); }, {"f:1", "line 2", "mixes encodings"}));
  EXPECT_TRUE(is_refused([] { decoded("你好，世\xe7\x95"); }, {"f:1", "damaged"}));
  EXPECT_TRUE(is_refused([] { decoded("a\r\xcf\xf0\xe8\xe2\xe5\xf2"); }, {"f:2", "neither UTF-8 nor Western"}));
  EXPECT_TRUE(is_refused([] { decoded("\xef\xbb\xbf caf\xe9"); }, {"f:1", "not valid UTF-8"}));
  EXPECT_TRUE(is_refused([] { decoded("abc\n\0\0\0"s); }, {"f:2", "NUL"}));
}

TEST(Bytes, GathersMoreThanItHoldsInMemory) {
  std::string expected;
  const Bytes bytes = Bytes::gather([&](OutputFile& out) {
    for (char letter = 'a'; letter < 'u'; ++letter) {
      const std::string piece((1 << 20) + 1, letter);
      out.write(piece);
      expected += piece;
    }
  });
  std::string scanned;
  bytes.scan([&](std::string_view piece) { scanned += piece; });
  EXPECT_TRUE(scanned == expected);
  EXPECT_TRUE(bytes.view() == expected);
}

TEST(ReadFile, StopsAtItsLimit) {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("config.json", "");
  std::filesystem::resize_file(file, kMaxWholeFileBytes + 1);
  EXPECT_TRUE(is_refused([&] { read_json(file); }, {"config.json", "larger than 256 MiB"}));
}

}  // namespace
}  // namespace burnish
