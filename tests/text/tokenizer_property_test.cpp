#include <algorithm>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "support/dice.h"
#include "text/lossless_tokenizers.h"

namespace burnish {
namespace {

using Merges = std::vector<std::pair<std::string, std::string>>;

/// Byte-pair encoding as it is defined: the leftmost pair of the lowest rank merges, until none can.
std::vector<std::string> merge_slowly(std::string_view text, const Merges& merges) {
  std::vector<std::string> tokens;
  for (const char letter : text) tokens.emplace_back(1, letter);
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto left = std::ranges::adjacent_find(
        tokens, [&](const std::string& a, const std::string& b) { return a == merge->first && b == merge->second; });
    if (left == tokens.end()) {
      ++merge;
      continue;
    }
    *left += left[1];
    tokens.erase(left + 1);
    merge = merges.begin();
  }
  return tokens;
}

TEST(TokenizerProperty, MergesAsTheDefinitionDoesForAnyRanks) {
  for (int seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    std::vector<std::string> known{"a", "b"};
    Merges merges;
    for (int tries = 0; tries < 12; ++tries) {
      const std::pair merge{dice.pick(known), dice.pick(known)};
      if (std::ranges::count(merges, merge) > 0) continue;
      merges.insert(merges.begin() + static_cast<ptrdiff_t>(dice.below(merges.size() + 1)), merge);
      known.push_back(merge.first + merge.second);
    }
    const Tokenizer tokenizer = tokenizer_of("{}", {"a", "b"}, merges);
    const std::string text = dice.text(40, {"a", "b"});
    const Encoding encoding = tokenizer.encode(text);
    std::vector<std::string> tokens;
    size_t done = 0;
    for (const int32_t id : encoding.ids) {
      const size_t begin = std::exchange(done, done + tokenizer.token(id).size());
      ASSERT_EQ(encoding.spans[tokens.size()], (TokenSpan{begin, done})) << seed;
      tokens.emplace_back(tokenizer.token(id));
    }
    ASSERT_EQ(tokens, merge_slowly(text, merges)) << seed;
  }
}

std::string any_text(Dice& dice) {
  return dice.text(16, {"a", "b", " ", "é", "e\u0301", "😀", "\n", "'s", "12", "\u3000", "\U00031350", "<", "s", "<s>",
                        std::string_view("\0", 1)});
}

TEST(TokenizerProperty, TheTokensBeforeAnyCutDecodeToTheTextBeforeIt) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    for (int seed = 0; seed < 150; ++seed) {
      Dice dice(seed);
      const std::string text = any_text(dice);
      const auto [ids, spans] = tokenizer.encode(text);
      ASSERT_EQ(tokenizer.decode(ids), text);
      for (size_t cut = 1; cut < ids.size(); ++cut) {
        if (spans[cut].begin < spans[cut - 1].end) continue;  // The two share a character.
        ASSERT_EQ(tokenizer.decode(std::span(ids).first(cut)), text.substr(0, spans[cut].begin)) << text;
      }
    }
  }
}

TEST(TokenizerProperty, ALongTextHasTheTokensOfItsLines) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    std::string whole;
    std::vector<int32_t> ids;
    for (int seed = 0; whole.size() < 300'000; ++seed) {  // More than two of the windows in which it is encoded.
      Dice dice(seed);
      const std::string line = "b" + dice.text(200, {"a", "a", "b", " ", "é", "😀"}) + "b\n";
      whole += line;
      for (const int32_t id : tokenizer.encode(line).ids) ids.push_back(id);
    }
    EXPECT_TRUE(tokenizer.encode(whole).ids == ids);
  }
}

TEST(TokenizerProperty, NothingReachesAcrossASpecialToken) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    for (int seed = 0; seed < 150; ++seed) {
      Dice dice(seed);
      std::string whole;
      std::vector<int32_t> ids;
      for (const std::string& part : {any_text(dice), std::string("</s>"), any_text(dice)}) {
        whole += part;
        for (const int32_t id : tokenizer.encode(part).ids) ids.push_back(id);
      }
      ASSERT_EQ(tokenizer.encode(whole).ids, ids) << whole;
    }
  }
}

}  // namespace
}  // namespace burnish
