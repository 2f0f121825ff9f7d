#include "data/data_fixture.h"

namespace burnish {
namespace {

using Formats = DataTest;

TEST_F(Formats, AnEosThatIsAlsoThePadTokenIsTrained) {
  folder.write("model/tokenizer_config.json", R"({"pad_token": "<0x02>", "eos_token": "<0x02>"})");
  const LoadedData data = load(R"({"input_ids": [1, 7, 2, 2], "labels": [1, 7, 2, 2], "attention_mask": [1, 1, 1, 0]}
      {"input_ids": [1, 8, 9, 2], "labels": [1, 8, 9, 2]})",
                               TokenizedFormat{});
  EXPECT_EQ(data.audit.trained_tokens, 5);
  EXPECT_EQ(data.samples.lengths(), (std::vector<int64_t>{3, 4}));
}

TEST_F(Formats, TokenizedRowsAreChecked) {
  const TokenizedFormat ids;
  EXPECT_EQ(show(R"({"input_ids": [97, 98, 99], "labels": [-100, -100, 99]})", ids), "ab«c»");
  EXPECT_EQ(show(R"({"input_ids": [97, 98]})", ids), "«ab»");
  EXPECT_TRUE(noticed("`labels` is missing"));
  EXPECT_TRUE(refuses(R"({"input_ids": [1, 260]})", ids, {"rows.jsonl:1", "0 to 259", "260"}));
  EXPECT_TRUE(refuses(R"({"input_ids": [1, -100]})", ids, {"input_ids", "-100"}));
  EXPECT_TRUE(refuses(R"({"input_ids": [1, 2], "labels": [1, -1]})", ids, {"labels", "-1"}));
  EXPECT_TRUE(refuses(R"({"input_ids": [1, 2], "labels": [1]})", ids, {"labels", "has 1"}));
  EXPECT_TRUE(refuses(R"({"input_ids": "1 2"})", ids, {"must be a list"}));
}

TEST_F(Formats, ATokenWithoutAnEmbeddingIsRefused) {
  options.vocabulary_size = 258;
  EXPECT_TRUE(refuses(R"({"text": "<end_of_turn>"})", CompletionFormat{}, {"rows.jsonl:1", "<end_of_turn>", "258"}));
}

TEST_F(Formats, CompletionIsSlicedIntoPieces) {
  options.sequence_len = 4;
  EXPECT_EQ(show(load(R"({"text": "abcdefgh"})", CompletionFormat{})),
            (std::vector<std::string>{"«<bos>abc»", "«defg»", "«h<eos>»"}));
  EXPECT_EQ(load(R"({"text": "abc"})", CompletionFormat{}).audit.dropped.size(), 0);
  EXPECT_TRUE(noticed("its EOS is left out"));
}

TEST_F(Formats, Alpaca) {
  EXPECT_TRUE(show(R"({"instruction": "I", "output": "O"})", AlpacaFormat{true})
                  .ends_with("request.<|end|>\n<|user|>\nI<|end|>\n<|assistant|>\n«O<eos>»"));
  EXPECT_EQ(show(R"({"instruction": "I", "input": null, "output": "O<eos>"})", AlpacaFormat{}),
            "<bos>Below is an instruction that describes a task. Write a response that appropriately completes the "
            "request.\n\n### Instruction:\nI\n\n### Response:\n«O<eos>»");
  options.train_on_inputs = true;
  EXPECT_EQ(show(R"({"instruction": "{input}", "input": "X", "output": "O"})", AlpacaFormat{}),
            "«<bos>Below is an instruction that describes a task, paired with an input that provides further context. "
            "Write a response that appropriately completes the request.\n\n### Instruction:\n{input}\n\n### Input:\nX"
            "\n\n### Response:\nO<eos>»");
  EXPECT_TRUE(
      refuses(R"({"instruction": "I", "reply": "O"})", AlpacaFormat{}, {"rows.jsonl:1", "`output` is missing"}));
}

TEST_F(Formats, APromptIsMaskedAndItsCompletionTrained) {
  const std::string_view row = R"({"prompt": "Q: ", "completion": "A"})";
  EXPECT_EQ(show(row, PromptCompletionFormat{}), "<bos>Q: «A<eos>»");
  EXPECT_EQ(show(R"({"q": "", "a": "A<eos>"})", PromptCompletionFormat{"q", "a"}), "<bos>«A<eos>»");
  EXPECT_TRUE(refuses(R"({"prompt": "Q", "completion": ""})", PromptCompletionFormat{}, {"no sample is left"}));
  EXPECT_TRUE(refuses(R"({"prompt": "Q", "answer": "A"})", PromptCompletionFormat{}, {"`field_completion`"}));
  EXPECT_TRUE(refuses(R"({"prompt": "Q", "completion": []})", PromptCompletionFormat{}, {"`completion`", "a list"}));
  options.train_on_inputs = true;
  EXPECT_EQ(show(row, PromptCompletionFormat{}), "«<bos>Q: A<eos>»");
}

TEST_F(Formats, AMappingMayNotDiscardTheInstruction) {
  const InstructionFormat gemma{
      .format = "<start_of_turn>user\n{input}<end_of_turn>\n<start_of_turn>model",
      .no_input_format = "<start_of_turn>user\n{instruction}<end_of_turn>\n<start_of_turn>model"};
  EXPECT_EQ(show(R"({"instruction": "I", "output": "O", "system": "S"})", gemma),
            "<bos>S<start_of_turn>user\nI<end_of_turn>\n<start_of_turn>model«O<eos>»");
  EXPECT_TRUE(notices.empty());
  EXPECT_TRUE(refuses(R"({"instruction": "I", "input": "X", "output": "O"})", gemma,
                      {"rows.jsonl:1", "`format` lacks {instruction}"}));
}

TEST_F(Formats, AMappingWarnsOfAColumnThatNoRowHas) {
  const std::string_view row = R"({"instruction": "q", "output": "a"})";
  options.train_on_inputs = true;
  load(row, InstructionFormat{.field_output = "answer"});
  EXPECT_TRUE(noticed("`field_output: answer` matches nothing"));
  load(R"({"question": "q", "answer": "a"})", InstructionFormat{.field_instruction = "question"});
  EXPECT_TRUE(noticed("`field_output: output` matches nothing"));
  load(row, InstructionFormat{.field_input = "context"});
  EXPECT_TRUE(noticed("`field_input: context` matches nothing"));
  load(row, InstructionFormat{.field_system = "persona"});
  EXPECT_TRUE(noticed("`field_system: persona` matches nothing"));
}

TEST_F(Formats, ARowThatIsAlreadyPackedGivesItsSamples) {
  EXPECT_EQ(show(R"({"input_ids": [97, 98, 99, 100], "position_ids": [0, 1, 2, 3]})", TokenizedFormat{}), "«abcd»");
  EXPECT_EQ(show(load(R"({"input_ids": [97, 98, 99, 100], "position_ids": [0, 1, 0, 1]})", TokenizedFormat{})),
            (std::vector<std::string>{"«ab»", "«cd»"}));
}

TEST_F(Formats, ANumberIsItsTextAndPythonsNanIsAnEmptyCell) {
  EXPECT_EQ(show(R"({"instruction": "2+2", "input": NaN, "output": 4, "score": -Infinity})", InstructionFormat{}),
            "<bos>2+2 «4<eos>»");
  EXPECT_EQ(show(R"({"instruction": "NaN", "output": 1.50})", InstructionFormat{}), "<bos>NaN «1.50<eos>»");
}

TEST_F(Formats, AMappingFollowsPythonsBraces) {
  const std::string_view row = R"({"q": "Q", "a": "<bos>A"})";
  InstructionFormat format{.field_instruction = "q",
                           .field_output = "a",
                           .system_prompt = "S",
                           .system_format = "<bos>{system}:",
                           .no_input_format = "{{{instruction}}}"};
  EXPECT_EQ(show(row, format), "<bos>S:{Q}«A<eos>»");
  for (const char* bad : {"{input}", "{instruction", "}", "{}"}) {
    format.no_input_format = bad;
    EXPECT_TRUE(refuses(row, format, {"no_input_format"}));
  }
}

TEST_F(Formats, AColumnThatMayBeTheInputIsNoticed) {
  load(R"({"id": "7", "instruction": "I", "output": "O", "background": "X"})", AlpacaFormat{});
  EXPECT_TRUE(noticed("`background` is not read"));
  load(R"({"instruction": "I", "input": "", "output": "O", "category": "X"})", AlpacaFormat{});
  EXPECT_TRUE(notices.empty());
}

TEST_F(Formats, AMappingWarnsWhenItsOnlyFormatIsNotUsed) {
  EXPECT_EQ(show(R"({"instruction": "I", "output": "O"})", InstructionFormat{.format = "[{instruction}]"}),
            "<bos>I «O<eos>»");
  EXPECT_TRUE(noticed("set `no_input_format`"));
  load(R"({"instruction": "I", "input": "X", "output": "O"})", InstructionFormat{.no_input_format = "[{instruction}]"});
  EXPECT_TRUE(noticed("set `format`"));
}

}  // namespace
}  // namespace burnish
