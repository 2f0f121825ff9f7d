#include "io/text_decoding.h"

#include <random>

#include "core/error.h"
#include "io/json.h"
#include "support/testing.h"

namespace burnish {
namespace {

using namespace std::string_literals;

std::string decoded(const std::string& bytes, const std::string& encoding = "") {
  return std::string(decode_text(Bytes(bytes), "f", encoding).view());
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
      ASSERT_EQ(decoded(as_wide(text, 2, big_endian), big_endian ? "utf-16be" : "utf-16le"), utf8);
      ASSERT_EQ(decoded(as_wide(U"\uFEFF" + text, 2, big_endian)), utf8);
      ASSERT_EQ(decoded(as_wide(U"\uFEFF" + text, 4, big_endian)), utf8);
    }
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
  EXPECT_GT(accepted, 500);
  EXPECT_LT(accepted, 4000);
}

TEST(TextDecoding, GuessesNoEncodingButReadsTheOneThatIsNamed) {
  const std::string japanese = "a\n\x82\xb1\x82\xf1\x82\xc9\x82\xbf\x82\xcd\\";
  const std::string polish = "a\nZa\xbf\xf3\xb3\xe6";
  const std::string western = "a\r\nun caf\xe9, 5 \x80";
  for (const std::string& bytes : {japanese, polish, western})
    EXPECT_TRUE(is_refused([&] { decoded(bytes); }, {"f:2", "not valid UTF-8", "`encoding: "}));
  EXPECT_EQ(decoded(japanese, "Shift_JIS"), "a\nこんにちは\\");
  EXPECT_EQ(decoded(polish, "windows-1250"), "a\nZażółć");
  EXPECT_EQ(decoded(western, "cp1252"), "a\r\nun café, 5 €");
  EXPECT_EQ(decoded("\xef\xbb\xbfZażółć", "windows-1250"), "Zażółć");  // The mark knows better.
}

TEST(TextDecoding, RefusesWhatItWouldGarble) {
  EXPECT_TRUE(is_refused([] { decoded("你好，世\xe7\x95"); }, {"f:1", "not valid UTF-8"}));
  EXPECT_TRUE(is_refused([] { decoded("\xef\xbb\xbf caf\xe9"); }, {"f:1", "not valid UTF-8"}));
  EXPECT_TRUE(is_refused([] { decoded("a\n\x82", "shift_jis"); }, {"f:2", "not valid shift_jis"}));
  EXPECT_TRUE(is_refused([] { decoded("abc\n\0\0\0"s); }, {"f:2", "NUL"}));
  EXPECT_FALSE(is_known_encoding("utf-8//IGNORE"));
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
