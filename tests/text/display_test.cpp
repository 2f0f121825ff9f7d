#include "burnish/display.h"

#include <gtest/gtest.h>

namespace burnish {
namespace {

TEST(Display, ControlCodesAreSpelledOut) {
  EXPECT_EQ(printable("a\x1b[2J\r\x7f\xc2\x9b"), R"(a\x1b[2J\x0d\x7f\x9b)");
  EXPECT_EQ(printable("\x9b"), "\xef\xbf\xbd");
  EXPECT_EQ(printable("née\t日本\n"), "née\t日本\n");
}

TEST(Display, WideCharactersTakeTwoColumnsAndAccentsNone) { EXPECT_EQ(display_width("日本 ne\xcc\x81"), 7); }

TEST(Display, SizesAndDurationsAreShort) {
  EXPECT_EQ(format_bytes(int64_t{5} << 28), "1.25 GiB");
  EXPECT_EQ(format_bytes(512 << 20), "512 MiB");
  EXPECT_EQ(format_duration(59.7), "1:00");
  EXPECT_EQ(format_duration(11100), "3:05:00");
}

}  // namespace
}  // namespace burnish
