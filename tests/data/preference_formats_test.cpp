#include "data/data_fixture.h"

namespace burnish {
namespace {

constexpr std::string_view kTurns =
    "{% for m in messages %}<start_of_turn>{{ m.role }}:{{ m.content }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>assistant:{% endif %}";

constexpr std::string_view kAsked = "<bos><start_of_turn>user:q<end_of_turn>\n<start_of_turn>assistant:";

class Preferences : public DataTest {
 protected:
  Preferences() {
    folder.write("model/chat_template.jinja", kTurns);
    unpaired.answers.is_paired = false;
  }

  const std::string both = std::string(kAsked) + "«yes<end_of_turn>»" + std::string(kAsked) + "«no<end_of_turn>»";
  AnyPreferenceFormat unpaired;
};

TEST_F(Preferences, EverySpellingOfAChatGivesOnePair) {
  const std::string q = R"({"role": "user", "content": "q"})";
  const std::string yes = R"({"role": "assistant", "content": "yes"})";
  const std::string no = R"({"role": "assistant", "content": "no"})";
  const std::string whole = R"("chosen": [)" + q + "," + yes + R"(], "rejected": [)" + q + "," + no + "]}";
  const std::vector<std::string> answers = {R"("chosen": "yes", "rejected": "no"})",
                                            R"("chosen": )" + yes + R"(, "rejected": )" + no + "}",
                                            R"("chosen": [)" + yes + R"(], "rejected": [)" + no + "]}", whole};
  const std::string messages = R"({"messages": [)" + q + "], ";
  const std::string prompt = R"({"prompt": [)" + q + "], ";
  for (const std::string& answer : answers) {
    EXPECT_EQ(show(R"({"messages": "q", )" + answer, ChatPreferenceFormat{}), both);
    EXPECT_EQ(show(messages + answer, ChatPreferenceFormat{}), both);
    EXPECT_EQ(show(prompt + answer, AnyPreferenceFormat{}), both);
    EXPECT_TRUE(notices.empty());
  }
  ChatPreferenceFormat argilla;
  argilla.has_whole_chats = true;
  EXPECT_EQ(show("{" + whole, argilla), both);
  EXPECT_EQ(show(R"({"prompt": "q", )" + whole, AnyPreferenceFormat{}), both);
}

TEST_F(Preferences, OnlyTheLastAnswerCountsAndNamesAreMapped) {
  ChatPreferenceFormat format;
  format.answers.field_chosen = "good";
  format.chat.field_messages = "chat";
  format.chat.message_property_mappings = {{"role", "who"}, {"content", "text"}};
  format.chat.roles = {{"assistant", {"bot"}}};
  const std::string prompt =
      std::string(kAsked) + "a<end_of_turn>\n<start_of_turn>user:r<end_of_turn>\n<start_of_turn>assistant:";
  EXPECT_EQ(
      show(R"({"chat": [{"who": "user", "text": "q"}, {"who": "bot", "text": "a"}, {"who": "user", "text": "r"}],)"
           R"( "good": {"who": "bot", "text": "yes"}, "rejected": "no"})",
           format),
      prompt + "«yes<end_of_turn>»" + prompt + "«no<end_of_turn>»");
}

TEST_F(Preferences, TextsGoThroughTheirFormatsAndEndWithOneEos) {
  TextPreferenceFormat format;
  format.field_prompt = {"prompt", "question"};
  format.prompt_format = "{system}[{prompt}]";
  format.chosen_format = "{chosen}<eos>";
  format.rejected_format = "";
  EXPECT_EQ(show(load("system,question,chosen,rejected\ns,q,yes,no\n", format, "rows.csv")).at(0),
            "<bos>s[q]«yes<eos>»<bos>s[q]«no<eos>»");
}

TEST_F(Preferences, ThePromptMayBeWhatTwoTextsShareOrATextBeforeSeveralMessages) {
  EXPECT_EQ(show(R"({"chosen": "q: yes", "rejected": "q: no"})", AnyPreferenceFormat{}),
            "<bos>q:« yes<eos>»<bos>q:« no<eos>»");
  const std::string twice = R"([{"role": "assistant", "content": "a"}, {"role": "assistant", "content": "b"}])";
  EXPECT_TRUE(show(R"({"prompt": "q", "rejected": "no", "chosen": )" + twice + "}", AnyPreferenceFormat{})
                  .starts_with(std::string(kAsked) + "«a"));
}

TEST_F(Preferences, EachSideMustFitAndAPairIsKeptOrDroppedWhole) {
  const std::string rows = R"({"prompt": "q", "chosen": "abc", "rejected": "def"})"
                           "\n"
                           R"({"prompt": "q", "chosen": "a", "rejected": "defgh"})"
                           "\n"
                           R"({"prompt": "q", "chosen": "", "rejected": "d"})";
  options.sequence_len = 6;
  const LoadedData data = load(rows, AnyPreferenceFormat{});
  EXPECT_EQ(data.samples.lengths(), std::vector<int64_t>{6});
  EXPECT_EQ(data.samples[0].rejected_length, 6);
  EXPECT_EQ(data.samples.trained_tokens(), 8);
  EXPECT_NE(data.audit.summary().find("raise `sequence_len` to 8"), std::string::npos);
  EXPECT_EQ(data.audit.dropped.at(Fate::NothingToTrain).count(), 1);
  options.excess_length_strategy = ExcessLength::Truncate;
  EXPECT_EQ(show(load(rows, AnyPreferenceFormat{})).at(1), "<bos>q«a<eos>»<bos>q«defg»");
  load(R"({"prompt": "q", "chosen": "abcdx", "rejected": "abcdy"})", AnyPreferenceFormat{});
  EXPECT_TRUE(noticed("differ only beyond `sequence_len`"));
}

TEST_F(Preferences, ALabelIsPartOfItsSampleAndMayBeText) {
  options.deduplicate = true;
  const LoadedData data = load("prompt,completion,label\nq,a,True\nq,a,0\nq,a,1\n", unpaired, "rows.csv");
  ASSERT_EQ(data.samples.size(), 2);
  EXPECT_EQ(data.samples[0].rejected_length, 0);
  EXPECT_EQ(data.samples[1].chosen_length(), 0);
}

TEST_F(Preferences, BadRowsAreNamed) {
  const AnyPreferenceFormat any;
  EXPECT_TRUE(refuses(R"({"prompt": "q", "chosen": "a"})", any, {"rows.jsonl:1", "`rejected` is missing"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "chosen": "a", "rejected": null})", any, {"`rejected`", "null"}));
  EXPECT_TRUE(refuses(R"({"chosen": "a", "rejected": "b"})", any, {"`prompt` is missing"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "chosen": [], "rejected": []})", any, {"`chosen` holds no message"}));
  EXPECT_TRUE(refuses(R"({"chosen": "a", "rejected": "b"})", ChatPreferenceFormat{}, {"`field_messages`"}));
  EXPECT_TRUE(refuses(R"({"messages": "q", "chosen": [{"role": "assistant"}], "rejected": "b"})",
                      ChatPreferenceFormat{}, {"`chosen[0].content`"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "completion": "a"})", unpaired, {"`label` is missing"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "completion": "a", "label": 0.5})", unpaired, {"true or false"}));
  TextPreferenceFormat format;
  format.rejected_format = "{chosen}";
  EXPECT_TRUE(refuses("{}", format, {"`rejected_format` uses {chosen}"}));
  load(R"({"prompt": "q", "chosen": "a", "rejected": "a"})", any);
  EXPECT_TRUE(noticed("no preference"));
}

}  // namespace
}  // namespace burnish
