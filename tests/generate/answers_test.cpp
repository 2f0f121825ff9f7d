#include "core/random.h"
#include "generate/answer_text.h"
#include "generate/metrics.h"
#include "generate/tool_calls.h"
#include "support/testing.h"
#include "text/small_tokenizer.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

TEST(AnswerText, AnUnfinishedOrBrokenCharacterSpoilsNoOther) {
  const Json document = byte_tokenizer({"<end>"}, false);
  const Tokenizer tokenizer{JsonField(document, "test")};
  const auto shown = [&](const std::vector<int32_t>& tokens) {
    AnswerText text(tokenizer);
    for (const int32_t token : tokens) text.add(token);
    return text.shown();
  };
  EXPECT_EQ(shown({'a', '\n', 0xe6, 0x97}), "a\n");
  EXPECT_EQ(shown({'a', 0xe6, 0x97, 0xa5, 0xe6}), "a日");
  EXPECT_EQ(shown({0xe6, 'a', 0x97, 0xff, 0xe6, 0x97, 0xa5, 256, 9999}), "a日");
}

TEST(AnswerText, AContinuationKeepsItsFirstSpace) {
  Json document = byte_tokenizer({"<end>"}, false);
  document.set("decoder", parse_json(R"({"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})",
                                     "test"));
  const Tokenizer tokenizer{JsonField(document, "test")};
  for (const bool follows : {false, true}) {
    AnswerText text(tokenizer);
    if (follows) text.follow(std::vector<int32_t>{'a'});
    for (const int32_t token : std::vector<int32_t>{' ', 'b'}) text.add(token);
    EXPECT_EQ(text.shown(), follows ? " b" : "b");
  }
}

void spell_by_byte_level(Json& document) {
  Json vocabulary;
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.set(tokenizer::to_utf8(tokenizer::byte_character(static_cast<unsigned char>(byte))), byte);
  document.set("model", Json::Object{{"vocab", vocabulary}, {"merges", Json::Array{}}});
  document.set("decoder", Json::Object{{"type", "ByteLevel"}});
}

TEST(AnswerText, ALongAnswerReadsAsIfItWereDecodedWhole) {
  for (const bool is_byte_level : {false, true}) {
    Json document = byte_tokenizer({"<end>"}, false);
    if (is_byte_level) spell_by_byte_level(document);
    const Tokenizer tokenizer{JsonField(document, "test")};
    const std::string_view characters[] = {"a", " ", "é", "日", "😀", "|"};
    std::string whole = "a";
    for (int i = 0; i < 300; ++i) whole += characters[random_bits(1, i) % std::size(characters)];
    std::vector<int32_t> tokens;
    for (const char byte : whole) tokens.push_back(byte == '|' ? 256 : static_cast<unsigned char>(byte));
    for (int i = 0; i < 300 && is_byte_level; ++i) tokens.push_back(static_cast<int32_t>(random_bits(2, i) % 256));
    AnswerText text(tokenizer);
    for (const int32_t token : tokens) text.add(token);
    EXPECT_EQ(text.shown(), tokenizer.decode(tokens, true));
  }
}

TEST(AnswerText, TheReplyFollowsAnyThought) {
  const Json document = byte_tokenizer({"<|channel>", "<channel|>", "<|channel|>", "<|message|>", "<|end|>"}, false);
  const Tokenizer tokenizer{JsonField(document, "test")};
  const auto read = [&](std::string_view answer) {
    AnswerText text(tokenizer);
    for (const int32_t token : tokenizer.encode(answer).ids) text.add(token);
    return text.shown() + '|' + std::string(text.reply());
  };
  EXPECT_EQ(read("<|channel>thought\nHm.\n<channel|>Yes"), "[thought] Hm.\n\nYes|Yes");
  EXPECT_EQ(read("Hm.<channel|>Yes"), "Hm.\n\nYes|Yes");
  EXPECT_EQ(read("<|channel|>analysis<|message|>Hm.<|end|>assistant<|channel|>final<|message|>Yes"),
            "[analysis] Hm.\n\n[final] Yes|Yes");
}

TEST(AnswerText, WhatMayStillChangeIsHeldBack) {
  const std::vector<std::string> stops = {"\nUser:", "##"};
  EXPECT_EQ(settled_size("one", stops), 3);
  EXPECT_EQ(settled_size("one\nUs", stops), 3);
  EXPECT_EQ(settled_size("one\nUp", stops), 6);
  EXPECT_EQ(settled_size("one#\xef\xbf\xbd\xef\xbf\xbd", stops), 3);
}

using Figures = std::map<std::string, double>;

Figures measured(const std::vector<std::string>& answers, const std::vector<std::optional<std::string>>& references) {
  Figures figures;
  for (const auto& [name, value] : measure_answers(answers, references)) figures[name] = value;
  return figures;
}

// `a` has 2 references, 1 answer and 1 hit, and `b` has 2, 2 and 1.
TEST(Metrics, ClassesHaveTheirF1) {
  EXPECT_EQ(measured({" a\n", "b", "<think>a</think>\n\nb", "B", "a"}, {"a", "a", "b", "b", std::nullopt}),
            (Figures{{"exact_match", 0.5}, {"f1/a", 2 / 3.0}, {"f1/b", 0.5}, {"macro_f1", (2 / 3.0 + 0.5) / 2}}));
  EXPECT_EQ(measured({"a"}, {std::nullopt}), Figures{});
  EXPECT_EQ(measured({"one", "two"}, {"one", "three"}), (Figures{{"exact_match", 0.5}}));
}

TEST(Metrics, TheLastNumbersAreCompared) {
  const std::tuple<std::string, std::string, bool> cases[] = {
      {"So 3 + 4 = 7.", "#### 7", true}, {"$1,250.00", "1250", true}, {"1,2", "2", true},       {"-5", "5", false},
      {"pages 3-5", "5", true},          {"about .5", "0.5", true},   {"7, not 8", "7", false}, {"none", "0", false},
      {"It ends.5", "5", true}};
  for (const auto& [answer, reference, is_right] : cases)
    EXPECT_EQ(measured({answer}, {reference}).at("number_match"), is_right ? 1 : 0) << answer;
}

TEST(Metrics, JsonIsCheckedWhereTheReferencesAreJson) {
  EXPECT_EQ(measured({R"({"a": 2})", R"({"a": 2)", "7", "[]"}, {R"({"a": 1})", "[1]", "[2]", "[3]"}),
            (Figures{{"exact_match", 0}, {"json_valid", 0.5}}));
}

std::string calls_in(std::string_view text) {
  const Json tools = parse_json(R"([{"type": "function", "function": {"name": "f", "parameters": {"properties":
      {"a": {"type": "integer"}, "b": {"type": "string"}}}}}, {"name": "g"}])",
                                "");
  const CallingReply reply = read_tool_calls(text, *tools.get_if<Json::Array>());
  std::string all = reply.content;
  for (const auto& [name, arguments] : reply.calls) all.append("|").append(name).append(arguments);
  return all;
}

TEST(ToolCalls, EachFamilysCallsAreRead) {
  EXPECT_EQ(calls_in(R"(Wait.
<tool_call>
{"name": "f", "arguments": {"a": 1}}
</tool_call>
<tool_call>{"name": "g", "arguments": "{}"})"),
            R"(Wait.|f{"a":1}|g{})");
  EXPECT_EQ(calls_in("<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n"
                     "</function>\n</tool_call>"),
            R"(|f{"a":1,"b":"2"})");
  EXPECT_EQ(
      calls_in("<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value><arg_key>b</arg_key><arg_value>2</arg_value>"
               "</tool_call>"),
      R"(|f{"a":1,"b":"2"})");
  EXPECT_EQ(calls_in(R"(<|tool_call>call:f{a:[1,{c:true}],b:<|"|>x, "y":<|"|>}<tool_call|>)"),
            R"(|f{"a":[1,{"c":true}],"b":"x, \"y\":"})");
  for (const std::string_view text :
       {R"([TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}])", R"([TOOL_CALLS]f[ARGS]{"a": 1})",
        R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1})",
        R"( to=functions.f<|channel|>commentary json<|message|>{"a": 1}<|call|>)",
        R"(<|python_tag|>{"name": "f", "parameters": {"a": 1}})",
        R"(<think></think> {"name": "f", "arguments": {"a": 1}})"})
    EXPECT_EQ(calls_in(text), R"(|f{"a":1})") << text;
}

TEST(Metrics, AThoughtThatWasCutShortIsNoAnswer) {
  const std::vector<std::string> answers = {"<think>maybe 7", "<think>8</think>7"};
  const std::vector<std::optional<std::string>> references = {"7", "7"};
  EXPECT_EQ(measure_answers(answers, references).at(1).value, 0.5);
}

TEST(ToolCalls, AnythingElseIsNoCall) {
  for (const std::string_view text :
       {"", "Hello", R"({"name": "Ann", "arguments": {}})", R"({"name": "f"})", R"({"name": "f", "arguments": 3})",
        R"(<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>{"name": "f", "argu)",
        R"(<think><tool_call>{"name": "f", "arguments": {}}</tool_call></think>No.)",
        "<tool_call><function=", "[TOOL_CALLS]", "to=functions.f", "[]"})
    EXPECT_EQ(calls_in(text), "") << text;
}

}  // namespace
}  // namespace burnish
