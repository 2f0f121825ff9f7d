// All that a row offers for training is trained, all that it marks is masked, or the run stops.
#include <fmt/core.h>

#include "data/chat_fixture.h"

namespace burnish {
namespace {

/// Like DeepSeek-R1-Distill's, it keeps only what follows an answer's reasoning.
constexpr std::string_view kCutsReasoning =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}";

constexpr std::string_view kQuestion = R"({"role": "user", "content": "q"})";
constexpr std::string_view kCall = R"({"function": {"name": "tide", "arguments": {"port": "Brest"}}})";

/// A question, and an answer with these members. `columns` end with a comma.
std::string answer(std::string_view members, std::string_view columns = "") {
  return fmt::format(R"({{{}"messages": [{}, {{"role": "assistant", {}}}]}})", columns, kQuestion, members);
}

class Losses : public Chats {
 protected:
  void use_template(std::string_view text) const { folder.write("model/chat_template.jinja", text); }

  std::string accepting(const std::string& loss, std::string_view row, const RowFormat& format) {
    return show(load_all({{.path = folder.write("rows.jsonl", row), .format = format, .may_drop = {loss}}})).at(0);
  }

  const ChatFormat chat;
};

TEST_F(Losses, TheLastAnswersReasoningIsTrainedThoughTheTemplateCutsIt) {
  use_reasoning_model();
  use_template(kCutsReasoning);
  const std::string row =
      R"({"messages": [{"role": "user", "content": "q"}, )"
      R"({"role": "assistant", "content": "<think>early</think>a"}, {"role": "user", "content": "r"}, )"
      R"({"role": "assistant", "content": "<think>copper lamp</think>stone"}]})";
  EXPECT_EQ(trained(row, chat), "a<|im_end|>|<think>copper lamp</think>stone<|im_end|>|");
  EXPECT_EQ(load(row, chat).prompts.at(0).revised, 1);
  EXPECT_EQ(trained(answer(R"("content": "stone", "reasoning_content": "lamp")"), chat),
            "<think>\nlamp\n</think>\n\nstone<|im_end|>|");
  EXPECT_TRUE(accepting("reasoning", row, chat).ends_with("«</think>stone<|im_end|>»"));  // The prompt opens it.
}

TEST_F(Losses, ReasoningAndCallsAreFoundUnderTheirOtherNames) {
  use_reasoning_model();
  for (const char* members : {R"("content": "a", "thinking": "why")", R"("content": "a", "reasoning": "why")",
                              R"("content": [{"type": "reasoning", "value": "why"}, {"type": "text", "value": "a"}])"})
    EXPECT_EQ(trained(answer(members), chat), "<think>why</think>a<|im_end|>|") << members;
  const std::string call = "a<call>f{\"x\": 1}</call><|im_end|>|";
  for (const char* members :
       {R"("content": "a", "function_call": {"name": "f", "arguments": "{\"x\": 1}"})",
        R"("content": "a"}, {"role": "tool_call", "content": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}")",
        R"("content": [{"type": "text", "text": "a"}, {"type": "tool_use", "name": "f", "input": {"x": 1}}])"})
    EXPECT_EQ(trained(answer(members), chat), call) << members;
}

TEST_F(Losses, WhatTheTemplateLeavesOutStopsTheRunAndATemplateThatKeepsItIsNamed) {
  const std::string call = answer(fmt::format(R"("tool_calls": [{}])", kCall));
  EXPECT_TRUE(refuses(call, chat, {"rows.jsonl:1", "a tool call of message 2", "`chat_template: qwen_25`"}));
  EXPECT_TRUE(refuses(answer(R"("content": "a")", R"("tools": [{"name": "f_1"}], )"), chat, {"the row's tools"}));
  EXPECT_TRUE(refuses(answer(R"("content": "a", "reasoning_content": "so")"), chat,
                      {"the last answer's reasoning", "`chat_template: qwen3`", "`may_drop: [reasoning]`"}));

  const ChatFormat mistral{
      .chat_template = TemplateSource{"mistral", std::string(named_chat_template("mistral_v2v3").value_or(""))}};
  const std::string system = answer(R"("content": "a")", R"("system": "s", )");
  EXPECT_TRUE(refuses(system, mistral, {"whose role is `system`", "`chat_template: "}));
  EXPECT_EQ(accepting("system", system, mistral), "<bos>[INST] q[/INST]« a<eos>»");

  use_template("{% for m in messages %}{{ m.content }}{{ m.tool_calls[0] | tojson if m.tool_calls }}<eos>{% endfor %}");
  load(call, chat);
  EXPECT_TRUE(refuses(answer(fmt::format(R"("tool_calls": [{0}, {0}])", kCall)), chat, {"give each its own"}));
  use_template("{% for m in messages %}{{ m.content[:3] }}<eos>{% endfor %}");
  EXPECT_TRUE(refuses(answer(R"("content": "stone")"), chat, {"text of message 2"}));
  use_template("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}");
  EXPECT_TRUE(refuses(kTwoExchanges, chat, {"would not learn to stop"}));
}

TEST_F(Losses, ADeveloperIsTheSystemOfATemplateThatKnowsNone) {
  use_template("{% for m in messages if m.role != 'developer' %}{{ m.role }}:{{ m.content }}<eos>{% endfor %}");
  const std::string row = fmt::format(R"({{"messages": [{{"role": "developer", "content": "d"}}, {}, )"
                                      R"({{"role": "assistant", "content": "a", "thinking": "so"}}]}})",
                                      kQuestion);
  EXPECT_TRUE(refuses(row, chat, {"the last answer's reasoning", "`chat_template: qwen3`"}));
  EXPECT_EQ(accepting("reasoning", row, chat), "<bos>system:d<eos>user:q<eos>assistant:«a<eos>»");
}

TEST_F(Losses, ADeveloperIsTheSystemOfATemplateThatRejectsOne) {
  use_template(
      "{% for m in messages %}{{ raise_exception('no') if m.role == 'developer' }}{{ m.role }}:{{ m.content }}<eos>{% "
      "endfor %}");
  EXPECT_EQ(
      show(R"({"messages": [{"role": "developer", "content": "d"}, {"role": "assistant ", "content": "a"}]})", chat),
      "<bos>system:d<eos>assistant:«a<eos>»");
}

TEST_F(Losses, ATemplateThatJoinsArgumentsAsTextGetsThemSo) {
  use_template(
      "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% "
      "endfor %}<eos>{% endfor %}");
  EXPECT_EQ(trained(answer(fmt::format(R"("tool_calls": [{}])", kCall)), chat), R"(tide{"port":"Brest"}<eos>|)");
}

TEST_F(Losses, AChatThatTheTemplateRejectsIsToldOfAnother) {
  use_template("{% for m in messages %}{{ raise_exception('no system') if m.role == 'system' }}{% endfor %}");
  EXPECT_TRUE(refuses(answer(R"("content": "a")", R"("system": "s", )"), chat, {"no system", "`chat_template: "}));
}

TEST_F(Losses, AnAnswerIsFoundBesideItsChatOrItsContent) {
  const std::string expected = show(answer(R"("content": "a")"), chat);
  for (const char* members :
       {R"("content": null, "refusal": "a")", R"("content": "", "refusal": "a")",
        R"("content": [{"type": "refusal", "refusal": "a"}])", R"("content": "a", "refusal": null)"})
    EXPECT_EQ(show(answer(members), chat), expected) << members;
  for (const char* reply : {R"("a")", R"([{"role": "assistant", "content": "a"}])"}) {
    EXPECT_EQ(show(fmt::format(R"({{"messages": [{}], "response": {}}})", kQuestion, reply), chat), expected);
    EXPECT_EQ(show(fmt::format(R"({{"prompt": [{}], "completion": {}}})", kQuestion, reply), AnyFormat{}), expected);
  }
  EXPECT_EQ(show(R"({"prompt": "q", "completion": [{"role": "assistant", "content": "a"}]})", AnyFormat{}), expected);
  EXPECT_EQ(trained(answer(R"("content": "a"}, {"role": "user", "content": "r")", R"("output": "b", )"), chat),
            "a<end_of_turn>|b<end_of_turn>|");
  EXPECT_EQ(show(answer(R"("content": "a")", R"("solution": "b", )"), chat), expected);
}

TEST_F(Losses, AnAnswerThatIsCutIntoMessagesMustBeJoined) {
  EXPECT_TRUE(refuses(answer(R"("content": "so ", "loss": false}, {"role": "assistant", "content": "a")"), chat,
                      {"`loss` cuts an answer into two", "list of parts"}));
  EXPECT_EQ(trained(answer(R"("content": [{"text": "so ", "train": false}, {"text": "a", "train": true}])"), chat),
            "a<end_of_turn>|");
}

TEST_F(Losses, AnAnswerThatAnyTrainerWouldMaskIsMasked) {
  const auto marked = [](std::string_view mark) {
    return answer(
        fmt::format(R"("content": "bad", {}}}, {}, {{"role": "assistant", "content": "good")", mark, kQuestion));
  };
  for (const char* mark :
       {R"("weight": 0)", R"("weight": 0.0)", R"("train": false)", R"("loss": false)", R"("loss_weight": 0.0)",
        R"("loss_scale": 0)", R"("masked": true)", R"("label": false)", R"("trainable": false)", R"("loss_mask": 0)"})
    EXPECT_EQ(trained(marked(mark), chat), "good<end_of_turn>|") << mark;
  for (const char* mark : {R"("weight": 1)", R"("loss": null)", R"("label": 0)"})
    EXPECT_EQ(trained(marked(mark), chat), "bad<end_of_turn>|good<end_of_turn>|") << mark;
  EXPECT_TRUE(refuses(marked(R"("loss_scale": 2.0)"), chat, {"rows.jsonl:1", "`loss_scale` 2", "1 or 0"}));
  EXPECT_NE(accepting("weight", marked(R"("weight": 0.5)"), chat).find("«bad"), std::string::npos);
  for (const char* mark : {R"("weight": 0)", R"("weight": -1)"})
    EXPECT_EQ(accepting("weight", marked(mark), chat).find("«bad"), std::string::npos) << mark;
}

TEST_F(Losses, ARowThatIsMarkedAsBadIsNotImitated) {
  for (const char* label : {R"("label": false, )", R"("kto_tag": false, )", R"("label": 0, )"}) {
    const std::string row = answer(R"("content": "a")", label);
    EXPECT_TRUE(refuses(row, chat, {"rows.jsonl:1", "`rl: kto`"})) << label;
    EXPECT_TRUE(refuses(row, AnyFormat{}, {"`rl: kto`"})) << label;
    const LoadedData data = load(row, AnyPreferenceFormat{{.is_paired = false}});
    EXPECT_EQ(data.samples[0].chosen_length(), 0);
    EXPECT_TRUE(show(data).at(0).ends_with("model\n«a<end_of_turn>»"));
  }
  EXPECT_TRUE(refuses(R"({"instruction": "q", "output": "a", "weight": 0})", AlpacaFormat{}, {"`weight` is 0"}));
  EXPECT_EQ(show(R"({"text": "a", "label": 0})", CompletionFormat{}), "«<bos>a<eos>»");  // That is a class.
  EXPECT_EQ(show(R"({"input_ids": [97, 98], "completion_mask": [0, 1]})", AnyFormat{}), "a«b»");
}

TEST_F(Losses, ARowWithoutAnAnswerIsToldWhereOneGoes) {
  EXPECT_TRUE(refuses(R"({"instruction": null, "output": "a"})", AnyFormat{}, {"`instruction` is empty"}));
  EXPECT_TRUE(refuses(R"({"prompt": "q", "id": 1})", AnyFormat{}, {"only a prompt", "`completion`"}));
  EXPECT_TRUE(refuses(fmt::format(R"({{"messages": [{}], "label": 1}})", kQuestion), AnyFormat{},
                      {"no classifier", "remove the column"}));
  EXPECT_TRUE(
      refuses(fmt::format(R"({{"messages": [{}], "positive_messages": [[{{"role": "user", "content": "zebra"}}]]}})",
                          kQuestion),
              AnyFormat{}, {"no embedding model"}));
}

TEST_F(Losses, AContextIsTheInputAndNoOtherPartOfAPromptIsDropped) {
  const std::string expected = show(R"({"instruction": "q", "input": "c", "output": "a"})", AlpacaFormat{});
  EXPECT_EQ(show(R"({"instruction": "q", "context": "c", "output": "a"})", AlpacaFormat{}), expected);
  EXPECT_EQ(show(R"({"instruction": "q", "context": "c", "response": "a", "category": "qa"})", AnyFormat{}), expected);
  for (const std::string column :
       {"context", "system", "passage", "history", "choices", "reasoning", "images", "option_a", "Choice2", "C"}) {
    const std::string row = R"({"instruction": "q", "input": "c", "output": "a", ")" + column + R"(": "zebra"})";
    EXPECT_TRUE(refuses(row, AlpacaFormat{}, {"rows.jsonl:1", '`' + column + "` is not read"}));
    EXPECT_EQ(accepting(column, row, AlpacaFormat{}), expected);
  }
  EXPECT_TRUE(refuses(answer(R"("content": "a")", R"("context": "zebra", )"), chat, {"`context` is not read"}));
  EXPECT_EQ(trained(answer(R"("content": "a")", R"("prompt": "q", )"), chat), "a<end_of_turn>|");  // It only restates.
}

TEST_F(Losses, TextThatASettingWouldDropStopsTheRun) {
  EXPECT_TRUE(refuses(R"({"messages": [{"role": "user", "content": "q"}, {"role": "bot", "content": "a"}]})", chat,
                      {"`roles: {assistant: [bot]}`"}));
  use_reasoning_model();
  EXPECT_TRUE(refuses(answer(R"("content": "Well <think>r</think>a")"), ChatFormat{.split_thinking = true},
                      {"`split_thinking` drops"}));
}

TEST_F(Losses, APairKeepsTheTurnsBetweenItsPromptAndItsAnswers) {
  const auto side = [](std::string_view last) {
    return fmt::format(R"([{}, {{"role": "assistant", "content": "A1"}}, {{"role": "user", "content": "Q2"}}, )"
                       R"({{"role": "assistant", "content": "{}"}}])",
                       kQuestion, last);
  };
  const std::string history =
      "<bos><start_of_turn>user\nq<end_of_turn>\n<start_of_turn>model\nA1<end_of_turn>\n"
      "<start_of_turn>user\nQ2<end_of_turn>\n<start_of_turn>model\n";
  for (const std::string& prompt : {std::string(R"("q")"), fmt::format("[{}]", kQuestion)}) {
    const std::string row =
        fmt::format(R"({{"prompt": {}, "chosen": {}, "rejected": {}}})", prompt, side("y"), side("n"));
    const std::string expected = fmt::format("{0}«y<end_of_turn>»{0}«n<end_of_turn>»", history);
    EXPECT_EQ(show(row, AnyPreferenceFormat{}), expected);
    EXPECT_EQ(show(row, ChatPreferenceFormat{.chat = {.field_messages = "prompt"}}), expected);
  }
}

TEST_F(Losses, BothSidesOfAPairAreScoredFromTheSameToken) {
  Json tokenizer = byte_tokenizer({"<bos>", "<eos>"}, true);
  Json::Array added = *tokenizer.find("added_tokens")->get_if<Json::Array>();
  added.emplace_back(Json::Object{{"content", "blue"}});
  tokenizer.set("added_tokens", added);
  folder.write("model/tokenizer.json", tokenizer.dump());
  EXPECT_EQ(show(R"({"chosen": "is blue", "rejected": "is black"})", AnyPreferenceFormat{}),
            "<bos>is «blue<eos>»<bos>is «black<eos>»");
}

TEST_F(Losses, ARunThatBeganBeforeTheseRefusalsGoesOn) {
  options.reads_as_format_1 = true;
  EXPECT_EQ(trained(answer(fmt::format(R"("content": "a", "tool_calls": [{}])", kCall), R"("label": false, )"), chat),
            "a<end_of_turn>|");
  EXPECT_EQ(show("{\"text\": \"caf\xe9\"}", CompletionFormat{}), "«<bos>café<eos>»");
}

TEST_F(Losses, CountsHowEachDataSetIsPrompted) {
  const LoadedData data = load(answer(R"("content": "a")") + R"(
      {"instruction": "q", "input": "i", "output": "a"}
      {"instruction": "q", "output": "a"}
      {"prompt": "q", "completion": "a"})",
                               AnyFormat{});
  const PromptCounts& rows = data.prompts.at(0);
  EXPECT_EQ((std::vector{rows.chats, rows.instructions, rows.with_input, rows.texts, rows.with_system, rows.revised}),
            (std::vector<int64_t>{1, 2, 1, 1, 0, 0}));
}

TEST_F(Losses, AShortCellCountsAsRestatedOnlyAsWholeWordsOfTheQuestion) {
  const ColumnsFormat format{.user = "{q}", .assistant = "{answer}"};
  const auto row = [](std::string_view context) {
    return fmt::format(R"({{"q": "Add 15 to 7.", "answer": "22", "context": "{}"}})", context);
  };
  for (const char* context : {"5", "Ad", "22", "user"})
    EXPECT_TRUE(refuses(row(context), format, {"the column `context` is not read"})) << context;
  EXPECT_EQ(show(row("15"), format), show(row(""), format));
}

TEST_F(Losses, ARoleIsKnownInAnySpelling) {
  const std::string clean = answer(R"("content": "a")");
  for (const char* role : {"Assistant.", "ａｓｓｉｓｔａｎｔ", "assistant\u00a0"}) {
    const std::string row = fmt::format(R"({{"messages": [{}, {{"role": "{}", "content": "a"}}]}})", kQuestion, role);
    EXPECT_EQ(show(row, chat), show(clean, chat)) << role;
  }
}

TEST_F(Losses, TheRejectedAnswerHasItsOwnTools) {
  use_reasoning_model();
  const std::string text =
      show(answer(R"("content": "a")",
                  R"("tools": [{"name": "f"}], "rejected_tools": [{"name": "g"}], "rejected_response": "b", )"),
           AnyPreferenceFormat{});
  EXPECT_LT(text.find(R"("f")"), text.find("«a"));
  EXPECT_LT(text.find("«a"), text.find(R"("g")"));
  EXPECT_LT(text.find(R"("g")"), text.find("«b"));
  EXPECT_EQ(text.find(R"("f")"), text.rfind(R"("f")"));
}

TEST_F(Losses, TheHintForGeminisFormatGivesTheTokensOfOpenAIs) {
  use_reasoning_model();
  const std::string gemini =
      R"({"systemInstruction": {"parts": [{"text": "s"}]}, "tools": [{"functionDeclarations": [{"name": "f"}]}], )"
      R"("contents": [{"role": "user", "parts": [{"text": "q"}]}, )"
      R"({"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"x": 1}}}]}, )"
      R"({"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"y": 2}}}]}, )"
      R"({"role": "model", "parts": [{"text": "why", "thought": true}, {"text": "a"}]}]})";
  const std::string openai =
      R"({"system": "s", "tools": [{"type": "function", "function": {"name": "f"}}], )"
      R"("messages": [{"role": "user", "content": "q"}, )"
      R"({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}, )"
      R"({"role": "tool", "content": {"y": 2}}, {"role": "assistant", "content": "a", "reasoning_content": "why"}]})";
  EXPECT_TRUE(refuses(gemini, AnyFormat{}, {"`field_messages: contents`"}));
  ChatFormat contents;
  contents.field_messages = "contents";
  EXPECT_EQ(show(gemini, contents), show(openai, chat));
}

TEST_F(Losses, ReasoningBecomesAPartOfTheContentIfTheTemplateReadsItThere) {
  use_reasoning_model();
  const auto use_content = [&](std::string_view content) {
    use_template(std::string("{% for m in messages %}<|im_start|>{{ m.role }}\n").append(content) +
                 "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
  };
  use_content(
      "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
      "{{ '[' + p.thinking + ']' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}");
  const std::string plain = answer(R"("content": "a", "reasoning_content": "why")");
  EXPECT_EQ(trained(plain, chat), "[why]a<|im_end|>|");
  EXPECT_EQ(trained(answer(R"("content": [{"type": "thinking", "thinking": "why"}, {"text": "a"}])"), chat),
            "[why]a<|im_end|>|");
  use_content("{# No thinking. #}{{ m.content }}");
  EXPECT_TRUE(refuses(plain, chat, {"leaves out the last answer's reasoning"}));
}

}  // namespace
}  // namespace burnish
