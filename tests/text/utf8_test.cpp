#include "text/tokenizer/utf8.h"

#include <gtest/gtest.h>

namespace burnish::tokenizer {

TEST(Utf8, RejectsOverlongFormsSurrogatesAndCutCharacters) {
  EXPECT_TRUE(is_valid_utf8("aé€😀"));
  for (const char* bytes : {"\xc0\x80", "\xe0\x80\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\x80", "a\xe2\x82"}) {
    EXPECT_FALSE(is_valid_utf8(bytes));
  }
}

TEST(Utf8, RepairsEachBrokenCharacterOnce) { EXPECT_EQ(repair_utf8("\xf0\x9f\x98x\x80\x80é"), "\uFFFDx\uFFFD\uFFFDé"); }

}  // namespace burnish::tokenizer
