#include "data/data_fixture.h"

namespace burnish {
namespace {

constexpr std::string_view kMessages =
    R"({"id": 7, "messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})";

class Shapes : public DataTest {
 protected:
  void give_the_model_a_template() const {
    folder.write("model/chat_template.jinja", "{% for m in messages %}{{ m.role }}:{{ m.content }}<eos>{% endfor %}");
  }
};

TEST_F(Shapes, EachIsRecognisedAndNamed) {
  give_the_model_a_template();
  const std::tuple<std::string_view, std::string_view, std::string_view> cases[] = {
      {kMessages, "user:q<eos>assistant:«a<eos>»", "OpenAI messages (`type: chat_template`)"},
      {R"({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]})",
       "user:q<eos>assistant:«a<eos>»", "`type: sharegpt`"},
      {R"({"instruction": "q", "output": "a", "text": null})", "q\n\n### Response:\n«a<eos>»", "`type: alpaca`"},
      {R"({"instruction": "q", "output": "a", "text": "q: a"})", "### Response:\n«a<eos>»", "`type: alpaca`"},
      {R"({"prompt": "[1]", "completion": "[2"})", "<bos>[1]«[2<eos>»", "`type: prompt_completion`"},
      {R"({"prompt": "[{\"role\": \"user\", \"content\": \"q\"}]", )"
       R"("completion": "[{\"role\": \"assistant\", \"content\": \"a\"}]"})",
       "user:q<eos>assistant:«a<eos>»", "`type: prompt_completion`"},
      {R"({"messages": ["{\"role\": \"assistant\", \"content\": \"a\"}"]})", "assistant:«a<eos>»",
       "`type: chat_template`"},
      {R"({"prompt": "q", "completion": "a"})", "<bos>q«a<eos>»", "`type: prompt_completion`"},
      {R"({"prompt": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "old"}], )"
       R"("completion": [{"role": "assistant", "content": "a"}]})",
       "assistant:old<eos>assistant:«a<eos>»", "`type: prompt_completion`"},
      {R"({"text": "a", "url": "u"})", "«<bos>a<eos>»", "`type: completion`"}};
  for (const auto& [row, ending, name] : cases) {
    EXPECT_TRUE(show(row, AnyFormat{}).ends_with(ending)) << show(row, AnyFormat{});
    EXPECT_TRUE(noticed("rows.jsonl:1: recognised as") && noticed(name)) << row;
  }
}

TEST_F(Shapes, OneFileMayMixThem) {
  load("{\"text\": \"a\"}\n{\"prompt\": \"q\", \"completion\": \"a\"}\n{\"text\": \"b\"}", AnyFormat{});
  ASSERT_EQ(notices.size(), 2);
  EXPECT_TRUE(notices[1].ends_with("rows.jsonl:1 and 1 more: recognised as plain text (`type: completion`)"));
}

TEST_F(Shapes, TokensWinAndKeepTheirLabels) {
  const std::string_view row = R"({"input_ids": [97, 98], "labels": [-100, 98], "text": "x"})";
  EXPECT_EQ(show(row, AnyFormat{}), "a«b»");
  EXPECT_TRUE(notices.empty());
  options.train_on_inputs = true;
  EXPECT_EQ(show(row, AnyFormat{}), "a«b»");
  EXPECT_TRUE(noticed("`train_on_inputs` has no effect"));
}

TEST_F(Shapes, NoneIsGuessed) {
  const AnyFormat any;
  EXPECT_TRUE(refuses(R"({"instruction": "q", "output": "a", "text": "other"})", any,
                      {"rows.jsonl:1", "alpaca or completion"}));
  EXPECT_TRUE(refuses(R"({"question": "q", "answer": "a"})", any, {"rows.jsonl:1", "`question`, `answer`", "`type`"}));
  EXPECT_TRUE(refuses(R"({"text": "a", "summary": "b"})", any, {"`text`, `summary`"}));
  EXPECT_TRUE(refuses(R"({"messages": [], "chosen": "a", "rejected": "b"})", any, {"preference data"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "completion": "a", "label": false})", any, {"preference data"}));
}

TEST_F(Shapes, OnlyAChatNeedsATemplate) {
  options.chat_template_kwargs = {{"mood", "calm"}};
  EXPECT_TRUE(refuses(kMessages, AnyFormat{}, {"rows.jsonl:1", "no chat template"}));
  give_the_model_a_template();
  load(R"({"text": "a"})", AnyFormat{});
  EXPECT_TRUE(noticed("plain text"));
  load(kMessages, AnyFormat{});
  ASSERT_EQ(notices.size(), 2);
  EXPECT_NE(notices[1].find("never reads `mood`"), std::string::npos);
}

}  // namespace
}  // namespace burnish
