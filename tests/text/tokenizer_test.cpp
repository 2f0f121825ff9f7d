#include "text/tokenizer.h"

#include "support/testing.h"
#include "text/small_tokenizer.h"

namespace burnish {
namespace {

using Ids = std::vector<int32_t>;
using Spans = std::vector<TokenSpan>;

constexpr std::string_view kVocabulary =
    R"("vocab": {"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "abc": 5, "aa": 6, "▁": 7, "▁a": 8, "?": 9, "é": 10})";

/// `model` and `stages` are JSON members.
Tokenizer make(std::string_view model, std::string_view stages = R"("version": "1.0")") {
  const Json document = parse_json(fmt::format(R"({{"model": {{{}, {}}}, {}}})", kVocabulary, model, stages), "test");
  return Tokenizer(JsonField(document, "tokenizer.json"));
}

constexpr std::string_view kNoMerges = R"("merges": [])";

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  EXPECT_EQ(make(R"("merges": ["b c", "a b"])").encode("abc").ids, (Ids{0, 4}));
  EXPECT_EQ(make(R"("merges": [["a", "b"], ["b", "c"]])").encode("abc").ids, (Ids{3, 2}));
  const Encoding encoding = make(R"("merges": ["a a", "b c", "a bc"])").encode("aaabc");
  EXPECT_EQ(encoding.ids, (Ids{6, 5}));
  EXPECT_EQ(encoding.spans, (Spans{{0, 2}, {2, 5}}));
}

TEST(Tokenizer, IgnoresMergesForAWordInTheVocabulary) {
  const Tokenizer tokenizer = make(R"("merges": ["b c"], "ignore_merges": true)");
  EXPECT_EQ(tokenizer.encode("abc").ids, (Ids{5}));
  EXPECT_EQ(tokenizer.encode("abca").ids, (Ids{0, 4, 0}));
}

TEST(Tokenizer, MergesAWordOfAMillionCharacters) {
  EXPECT_EQ(make(R"("merges": ["a a"])").encode(std::string(1'000'000, 'a')).ids, Ids(500'000, 6));
}

TEST(Tokenizer, FindsASpecialTokenThatTheNormaliserWouldPrefix) {
  const Tokenizer tokenizer = make(R"("merges": ["▁ a"])", R"("normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "added_tokens": [{"content": "</s>", "special": true, "normalized": true}])");
  EXPECT_EQ(tokenizer.encode("a</s>").ids, (Ids{8, 11}));
  EXPECT_EQ(tokenizer.encode("a </s>").ids, (Ids{8, 7, 11}));
  EXPECT_EQ(tokenizer.encode("</s>a</s> a").ids, (Ids{11, 0, 11, 8}));
}

TEST(Tokenizer, MarksFusesOrOmitsUnknownCharacters) {
  EXPECT_EQ(make(R"("merges": [], "unk_token": "?")").encode("axyb").ids, (Ids{0, 9, 9, 1}));
  EXPECT_EQ(make(R"("merges": [], "unk_token": "?", "fuse_unk": true)").encode("axyb").spans,
            (Spans{{0, 1}, {1, 3}, {3, 4}}));
  EXPECT_EQ(make(kNoMerges).encode("axyb").spans, (Spans{{0, 1}, {3, 4}}));
}

TEST(Tokenizer, SpansReferToTheTextBeforeNormalisation) {
  const Tokenizer tokenizer = make(R"("merges": ["▁ a"])", R"("normalizer": {"type": "Sequence", "normalizers": [
      {"type": "NFC"}, {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})");
  const Encoding encoding = tokenizer.encode("ae\u0301 ab");
  EXPECT_EQ(encoding.ids, (Ids{8, 10, 8, 1}));
  EXPECT_EQ(encoding.spans, (Spans{{0, 1}, {1, 4}, {4, 6}, {6, 7}}));
}

TEST(Tokenizer, MetaspaceFirstPrependsOnlyAtTheStart) {
  const Tokenizer tokenizer = make(R"("merges": ["▁ a"])", R"("added_tokens": [{"content": "<s>", "special": true}],
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
      "decoder": {"type": "Metaspace", "replacement": "▁"})");
  const Ids ids = tokenizer.encode("a<s>a a").ids;
  EXPECT_EQ(ids, (Ids{8, 11, 0, 8}));
  EXPECT_EQ(tokenizer.decode(ids), "a<s>a a");
}

TEST(Tokenizer, ByteLevelSpellsBytesAndTakesTheMongolianSeparatorForNoSpace) {
  const Json document = parse_json(R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"},
      "model": {"vocab": {"Ġ": 0, "á": 1, "ł": 2, "İ": 3, "!": 4, "İ!": 5}, "merges": ["İ !"]}})",
                                   "test");
  const Tokenizer tokenizer(JsonField(document, "test"));
  const Encoding encoding = tokenizer.encode(" \u180e!");
  EXPECT_EQ(encoding.ids, (Ids{0, 1, 2, 5}));
  EXPECT_EQ(encoding.spans, (Spans{{0, 1}, {1, 4}, {1, 4}, {1, 5}}));
  EXPECT_EQ(tokenizer.decode(encoding.ids), " \u180e!");
  EXPECT_EQ(tokenizer.decode(Ids{0, 1, 2}), " \uFFFD");
}

TEST(Tokenizer, FindsTheLongestAddedTokenAndHonoursItsOptions) {
  const Tokenizer tokenizer = make(R"("merges": [], "unk_token": "?")", R"("added_tokens": [{"content": "<"},
      {"content": "<x>", "lstrip": true, "rstrip": true}, {"content": "cab", "single_word": true}])");
  const Encoding encoding = tokenizer.encode("a \n<x> b<x");
  EXPECT_EQ(encoding.ids, (Ids{0, 12, 1, 11, 9}));
  EXPECT_EQ(encoding.spans[1], (TokenSpan{3, 6}));
  EXPECT_EQ(tokenizer.encode("cab acab").ids, (Ids{13, 9, 0, 2, 0, 1}));
}

TEST(Tokenizer, FallsBackToBytesAndDecodesThem) {
  const Json document = byte_tokenizer({"<s>"}, true);
  const Tokenizer tokenizer(JsonField(document, "test"));
  EXPECT_EQ(tokenizer.encode("<s>é").ids, (Ids{256, 0xc3, 0xa9}));
  EXPECT_EQ(tokenizer.frame().before, (Ids{256}));
  EXPECT_EQ(tokenizer.decode(Ids{256, 0xc3, 0xa9, 999, -100}, true), "é");
  EXPECT_EQ(tokenizer.decode(Ids{0xc3, 256}), "\uFFFD<s>");
  EXPECT_EQ(tokenizer.id_of("<s>"), 256);
  EXPECT_EQ(tokenizer.id_of("</s>"), std::nullopt);
  EXPECT_EQ(tokenizer.size(), 257);
}

TEST(Tokenizer, RefusesByNameWhatItDoesNotImplement) {
  EXPECT_TRUE(is_refused([] { make(R"("type": "Unigram")"); }, {"tokenizer.json", "model.type", "Unigram"}));
  EXPECT_TRUE(is_refused([] { make(R"("dropout": 0.1)"); }, {"model.dropout"}));
  EXPECT_TRUE(is_refused([] { make(R"("end_of_word_suffix": "</w>")"); }, {"end_of_word_suffix"}));
  for (const char* stage : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    EXPECT_TRUE(
        is_refused([&] { make(kNoMerges, fmt::format(R"("{}": {{"type": "Bert"}})", stage)); }, {stage, "Bert"}));
  }
  for (const char* expression : {"(", "[a&&b]", "a{1,3}+"}) {
    const std::string stage = fmt::format(
        R"("pre_tokenizer": {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}})", expression);
    EXPECT_TRUE(is_refused([&] { make(kNoMerges, stage); }, {"pre_tokenizer.pattern.Regex"}));
  }
}

TEST(Tokenizer, RefusesDamagedFilesAndText) {
  EXPECT_TRUE(is_refused([] { make(R"("merges": ["c a"])"); }, {"`ca`", "not in the vocabulary"}));
  EXPECT_TRUE(is_refused([] { make(R"("merges": [["a"]])"); }, {"not two tokens"}));
  EXPECT_TRUE(is_refused([] { make(R"("vocab": {"a": 4000000000})"); }, {"model.vocab.a"}));
  EXPECT_TRUE(is_refused([] { make(kNoMerges).encode("a\xe2\x82"); }, {"UTF-8"}));
}

TEST(Tokenizer, RefusesAFrameOfVeryManyTokens) {
  const std::string stage = fmt::format(
      R"("post_processor": {{"type": "TemplateProcessing", "special_tokens": {{"B": {{"ids": {}}}}},
          "single": [{{"SpecialToken": {{"id": "B"}}}}, {{"Sequence": {{}}}}, {{"SpecialToken": {{"id": "B"}}}}]}})",
      Json(Json::Array(33, 0)).dump());
  EXPECT_TRUE(is_refused([&] { make(kNoMerges, stage); }, {"post_processor.single", "more than 64 tokens"}));
}

TEST(Tokenizer, RefusesStepsThatMultiplyTheText) {
  const auto with_many = [](std::string_view stage, std::string_view list, const std::string& step) {
    std::string steps = step;
    for (int count = 1; count < 40; ++count) steps += "," + step;
    return make(kNoMerges, fmt::format(R"("{}": {{"type": "Sequence", "{}": [{}]}})", stage, list, steps));
  };
  const std::string doubles = R"({"type": "Replace", "pattern": {"String": "é"}, "content": "éé"})";
  const std::string respells = R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})";
  EXPECT_TRUE(is_refused([&] { with_many("normalizer", "normalizers", doubles).encode("é"); }, {"32 times"}));
  EXPECT_TRUE(is_refused([&] { with_many("pre_tokenizer", "pretokenizers", respells).encode("é"); }, {"32 times"}));
  EXPECT_TRUE(is_refused([&] { with_many("decoder", "decoders", doubles).decode(Ids{10}); }, {"32 times"}));
}

}  // namespace
}  // namespace burnish
