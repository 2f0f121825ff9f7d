#include "data/chat_fixture.h"

namespace burnish {
namespace {

TEST_F(Chats, TwoExchangesTrainTwoTerminatorsAndHaveOneBos) {
  const std::string expected =
      "<bos><start_of_turn>user\na<end_of_turn>\n<start_of_turn>model\n«b<end_of_turn>»\n"
      "<start_of_turn>user\nb<end_of_turn>\n<start_of_turn>model\n«model<end_of_turn>»\n";
  EXPECT_EQ(show(kTwoExchanges, ChatFormat{}), expected);
  EXPECT_TRUE(notices.empty());
  const TemplateSource without_bos{"own", std::string(kTurns.substr(kTurns.find("{% for")))};
  EXPECT_EQ(show(kTwoExchanges, ChatFormat{.chat_template = without_bos}), expected);
}

TEST_F(Chats, AFallbackTemplateServesOnlyAModelWithoutOne) {
  const ChatFormat format{.chat_template =
                              TemplateSource{"own", "{% for m in messages %}{{ m.content }}<eos>{% endfor %}", true}};
  EXPECT_EQ(show(kTwoExchanges, format), show(kTwoExchanges, ChatFormat{}));
  std::filesystem::remove(folder.path() / "model/chat_template.jinja");
  EXPECT_EQ(show(kTwoExchanges, format), "<bos>a<eos>« b <eos>»b<eos>«model<eos>»");
}

TEST_F(Chats, PartsOfAMessageCanBeMasked) {
  const auto answer = [](std::string_view members) {
    return std::string(R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", )").append(members) +
           "}]}";
  };
  EXPECT_EQ(
      trained(answer(R"("content": [{"text": " ab", "train": false}, {"text": "ab"}, {"text": "c ", "weight": 0}])"),
              {}),
      "ab|<end_of_turn>|");
  const ChatFormat detailed{.message_field_training_detail = "d"};
  EXPECT_EQ(
      trained(answer(R"("content": "éaébc", "d": [{"begin_offset": 1, "end_offset": 2, "train": true}])"), detailed),
      "aé|<end_of_turn>|");
  EXPECT_TRUE(refuses(answer(R"("content": "a", "d": [{"begin_offset": 5, "end_offset": 6, "train": true}])"), detailed,
                      {"rows.jsonl:1", "begin_offset"}));

  use_reasoning_model();
  EXPECT_EQ(
      trained(answer(R"("content": "ab", "reasoning_content": [{"text": "a", "train": false}, {"text": "b"}])"), {}),
      "<think>|b</think>ab<|im_end|>|");
  const ChatFormat loud{.chat_template =
                            TemplateSource{"own", "{% for m in messages %}{{ m.content | upper }}{% endfor %}"}};
  EXPECT_TRUE(refuses(answer(R"("content": [{"text": "a", "train": false}])"), loud, {"rows.jsonl:1", "rewrites"}));
}

TEST_F(Chats, ShareGptCallsAndObservationsAreToolTurns) {
  use_reasoning_model();
  EXPECT_EQ(show(R"({"messages": [{"from": "human", "value": "q"}, )"
                 R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}, )"
                 R"({"from": "observation", "value": "r"}]})",
                 ChatFormat{}),
            "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n«<call>f{\"x\": 1}</call><|im_end|>»\n"
            "<|im_start|>tool\nr<|im_end|>\n");
  EXPECT_TRUE(notices.empty());
}

TEST_F(Chats, DroppedReasoningShiftsNoMaskAndThereIsNoBos) {
  use_reasoning_model();
  EXPECT_EQ(
      show(R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a", "why": "early"}, )"
           R"({"role": "user", "content": "r"}, {"role": "assistant", "content": "b", "why": "late"}]})",
           ChatFormat{.field_thinking = "why"}),
      "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n«a<|im_end|>»\n"
      "<|im_start|>user\nr<|im_end|>\n<|im_start|>assistant\n«<think>late</think>b<|im_end|>»\n");
}

TEST_F(Chats, EachSpellingOfAToolCallGivesTheSameTokens) {
  use_reasoning_model();
  const std::string expected =
      "<|im_start|>system\n[{\"name\": \"f\"}]<|im_end|>\n<|im_start|>user\nab<|im_end|>\n"
      "<|im_start|>assistant\n«<call>f{\"x\": 1}</call><|im_end|>»\n<|im_start|>tool\n7<|im_end|>\n";
  EXPECT_EQ(show(R"({"tools": [{"name": "f"}], "messages": [{"role": "user", "content": "ab"}, {"role": "assistant", )"
                 R"("content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}, )"
                 R"({"role": "tool", "content": "7"}]})",
                 ChatFormat{}),
            expected);
  EXPECT_EQ(
      show(R"({"tools": "[{\"name\": \"f\"}]", "messages": [{"role": "user", "tool_calls": null, "content": )"
           R"([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}, {"role": "assistant", "content": null, )"
           R"("tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1}"}}]}, )"
           R"({"role": "tool", "content": [{"type": "text", "text": "7"}]}]})",
           ChatFormat{}),
      expected);
  EXPECT_TRUE(notices.empty());
}

// Like gpt-oss's: a turn has one of three terminators.
TEST_F(Chats, EachKindOfTerminatorIsTrainedAndAToolResultIsMasked) {
  use_tokenizer({"<|start|>", "<|end|>", "<|return|>", "<|call|>"}, false);
  folder.write("model/tokenizer_config.json", R"({"eos_token": "<|return|>"})");
  folder.write("model/chat_template.jinja",
               "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
               "{% if m.tool_calls %}{{ m.tool_calls[0].name }}<|call|>"
               "{% elif loop.last and not add_generation_prompt %}<|return|>{% else %}<|end|>{% endif %}"
               "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}");
  EXPECT_EQ(trained(R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}, )"
                    R"({"role": "user", "content": "r"}, {"role": "assistant", "tool_calls": [{"name": "f"}]}, )"
                    R"({"role": "tool", "content": "7"}, {"role": "assistant", "content": "b"}]})",
                    {}),
            "a<|end|>|f<|call|>|b<|return|>|");
}

TEST_F(Chats, SettingsChooseTurnsAndTerminators) {
  EXPECT_EQ(trained(kTwoExchanges, {.train_on_eos = TrainOnEnd::None}), "b|model|");
  EXPECT_EQ(trained(kTwoExchanges, {.train_on_eos = TrainOnEnd::Last}), "b|model<end_of_turn>|");
  EXPECT_EQ(trained(kTwoExchanges, {.train_on_eot = TrainOnEnd::All}),
            "<end_of_turn>|b<end_of_turn>|<end_of_turn>|model<end_of_turn>|");
  EXPECT_EQ(trained(kTwoExchanges, {.roles_to_train = {"human"}}), "a<end_of_turn>|b<end_of_turn>|");
  EXPECT_EQ(
      trained(
          R"({"messages": [{"role": "assistant", "content": "a", "weight": 0}, {"role": "user", "content": "b", "weight": true}]})",
          {.message_field_training = "weight"}),
      "b<end_of_turn>|");
  options.train_on_inputs = true;
  EXPECT_EQ(trained(kTwoExchanges, {.train_on_eos = TrainOnEnd::None}), "a|b|b|model|");
}

TEST_F(Chats, ReadsOtherNamesAndARowsSystemText) {
  const std::string exchange = "<start_of_turn>user\nq<end_of_turn>\n<start_of_turn>model\n«a<end_of_turn>»\n";
  EXPECT_EQ(
      show(R"({"system": "s", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]})",
           ChatFormat{.field_messages = "conversations"}),
      "<bos><start_of_turn>system\ns<end_of_turn>\n" + exchange);
  EXPECT_EQ(
      show(
          R"({"messages": [{"who": "system", "says": "s"}, {"who": "user", "says": "q"}, {"who": "bot", "says": "a"}]})",
          ChatFormat{.message_property_mappings = {{"role", "who"}, {"content", "says"}},
                     .roles = {{"assistant", {"bot"}}},
                     .drop_system_message = true}),
      "<bos>" + exchange);
}

TEST_F(Chats, WarnsIfTheHeaderOfAnAnswerIsUnknown) {
  folder.write("model/chat_template.jinja",
               "{{ raise_exception('no prompts') if add_generation_prompt }}" + std::string(kTurns));
  EXPECT_EQ(trained(kTwoExchanges, {}), "b<end_of_turn>|model<end_of_turn>|");
  EXPECT_TRUE(noticed("does not show where an answer's header ends"));
}

TEST_F(Chats, WarnsOfASettingThatMatchesNothingInAnyRow) {
  const std::string rows =
      std::string(kTwoExchanges) + "\n" + R"({"messages": [{"role": "assistant", "content": "a", "on": true}]})";
  const std::pair<ChatFormat, std::string_view> cases[] = {
      {{.field_tools = "x"}, "`field_tools: x` matches nothing"},
      {{.field_system = "x"}, "`field_system: x`"},
      {{.field_thinking = "x"}, "`field_thinking: x`"},
      {{.message_field_training = "x"}, "`message_field_training: x`"},
      {{.message_property_mappings = {{"name", "x"}}}, "`message_property_mappings: x`"},
      {{.roles_to_train = {"gpt", "usr", "usr"}}, "`roles_to_train: usr`"}};
  for (const auto& [format, notice] : cases) {
    load(rows, format);
    EXPECT_TRUE(noticed(notice)) << notice;
  }
  load(rows, ChatFormat{.message_field_training = "on", .roles_to_train = {"human"}});
  EXPECT_TRUE(notices.empty());
  options.chat_template_kwargs = {{"enable_thinking", false}, {"bos_token", "<bos>"}};
  load(rows, ChatFormat{});
  EXPECT_TRUE(noticed("never reads `enable_thinking`"));
  options.chat_template_kwargs = {{"add_generation_prompt", true}};
  EXPECT_TRUE(refuses(rows, ChatFormat{}, {"`add_generation_prompt`", "remove it"}));
}

TEST_F(Chats, ARoleMayHaveAnyCaseAndAnUnusualOneIsNoticed) {
  EXPECT_EQ(trained(R"({"messages": [{"role": "Assistant", "content": "a"}, {"role": "critic", "content": "b"}]})", {}),
            "a<end_of_turn>|");
  EXPECT_TRUE(noticed("unusual role `critic`"));
}

TEST_F(Chats, RefusesWhatCannotBeRendered) {
  const ChatFormat chat;
  EXPECT_TRUE(refuses(R"({"conversations": []})", chat, {"rows.jsonl:1", "`field_messages` to conversations"}));
  EXPECT_TRUE(refuses(R"({"messages": [{"role": "user", "text": "a"}]})", chat, {"messages[0].content"}));
  EXPECT_TRUE(refuses(R"({"messages": [null]})", chat, {"messages[0].role"}));
  EXPECT_TRUE(
      refuses(R"({"messages": [{"role": "user", "content": [{"type": "audio"}]}]})", chat, {"content[0]", "audio"}));
  EXPECT_TRUE(refuses(R"({"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{x"}]}]})",
                      chat, {"tool_calls[0].arguments", "JSON"}));
  EXPECT_TRUE(refuses(R"({"messages": [{"role": "assistant", "tool_calls": [null]}]})", chat, {"tool_calls[0]"}));
  options.eot_tokens = {"<stop>"};
  EXPECT_TRUE(refuses(kTwoExchanges, chat, {"eot_tokens", "6 tokens"}));
  options.eot_tokens = {};
  options.chat_template_kwargs = {{"reason", "roles must alternate"}};
  folder.write("model/chat_template.jinja", "{{ raise_exception(reason) }}");
  EXPECT_TRUE(refuses(kTwoExchanges, chat, {"rows.jsonl:1", "chat_template.jinja", "roles must alternate"}));
  std::filesystem::remove(folder.path() / "model/chat_template.jinja");
  EXPECT_TRUE(refuses(kTwoExchanges, chat, {"no chat template"}));
}

TEST_F(Chats, ACallTurnKeepsItsReasoning) {
  use_reasoning_model();
  EXPECT_EQ(trained(R"({"messages": [{"from": "human", "value": "q"}, )"
                    R"({"from": "function_call", "value": {"name": "f", "arguments": {}}, "reasoning_content": "r"}]})",
                    {}),
            "<think>r</think><call>f{}</call><|im_end|>|");
}

}  // namespace
}  // namespace burnish
