#include "data/chat_fixture.h"

namespace burnish {
namespace {

using Columns = Chats;
using Texts = std::vector<std::string>;

std::string exchange(const std::string& question, const std::string& answer) {
  return "<start_of_turn>user\n" + question + "<end_of_turn>\n<start_of_turn>model\n«" + answer + "<end_of_turn>»\n";
}

TEST_F(Columns, ATablesOwnNamesMakeAChat) {
  const ColumnsFormat format{
      .system = "You serve {Shop}.", .user = "{Customer Question}\n\n{Notes}", .assistant = "{{{Price (€)}}}"};
  const LoadedData data =
      load("Our tickets\nShop;customer question;Notes;Price (€)\nAda;How much?;;1,50\nBo;{Shop}?;{{ 7 }};007\n", format,
           "rows.csv");
  EXPECT_EQ(
      show(data),
      (Texts{"<bos><start_of_turn>system\nYou serve Ada.<end_of_turn>\n" + exchange("How much?", "{1,50}"),
             "<bos><start_of_turn>system\nYou serve Bo.<end_of_turn>\n" + exchange("{Shop}?\n\n{{ 7 }}", "{007}")}));
  EXPECT_EQ(data.prompts.at(0).chats, 2);
}

TEST_F(Columns, NumbersKeepTheirDigitsAndAHistoryGoesFirst) {
  const ColumnsFormat format{.user = "{q}", .assistant = "{a}"};
  EXPECT_EQ(show(R"({"q": 4, "a": 1.50, "score": NaN, "history": [["h", "i"]]})", format),
            "<bos>" + exchange("h", "i") + exchange("4", "1.50"));
}

TEST_F(Columns, AListOrAnObjectIsWrittenAsJson) {
  const ColumnsFormat format{.user = "{q} {choices}", .assistant = "{a}"};
  EXPECT_EQ(show(R"({"q": "Which?", "choices": ["x", 2], "a": {"is": "x"}})", format),
            "<bos>" + exchange(R"(Which? ["x",2])", R"({"is":"x"})"));
}

TEST_F(Columns, ARowWithoutAQuestionOrAnAnswerTeachesNothing) {
  const LoadedData data = load("q,a\nx,\n,y\nx,y\n", ColumnsFormat{.user = "Say {q}", .assistant = "{a}"}, "rows.csv");
  EXPECT_EQ(show(data), Texts{"<bos>" + exchange("Say x", "y")});
  EXPECT_EQ(data.audit.dropped.at(Fate::NothingToTrain).count(), 2);
}

TEST_F(Columns, AWrongNameOrAForgottenContextStopsTheRun) {
  const std::string_view row = R"({"q": "x", "a": "y", "Context": "zebra"})";
  EXPECT_TRUE(refuses(row, ColumnsFormat{.user = "{Qn}", .assistant = "{a}"}, {"rows.jsonl:1", "`Qn`", "`q`, `a`"}));
  EXPECT_TRUE(refuses(row, ColumnsFormat{.user = "{q}", .assistant = "{a}"}, {"`Context` is not read"}));
  EXPECT_TRUE(refuses(row, ColumnsFormat{.user = "q", .assistant = "{a}"}, {"`user` names no column"}));
  EXPECT_TRUE(refuses(row, ColumnsFormat{.user = "{q", .assistant = "{a}"}, {"`user` has a single `{`"}));
}

TEST_F(Columns, ADottedNameLeadsIntoACellAsSquadNeeds) {
  const std::string rows =
      R"({"context": "c", "question": "q", "answers": {"text": ["a", "b"], "answer_start": [0, 1]}})"
      "\n"
      R"({"context": "c", "question": "r", "answers": {"text": [], "answer_start": []}})";
  EXPECT_TRUE(refuses(rows, AnyFormat{}, {R"(`user: "{context}\n\n{question}"`)", "{answers.text.0}"}));
  ColumnsFormat format{.user = "{context}\n\n{question}", .assistant = "{answers.text.0}"};
  EXPECT_EQ(show(rows, format), "<bos>" + exchange("c\n\nq", "a"));
  EXPECT_EQ(show(R"({"context": "c", "question": "q", "answers.text.0": "z"})", format),
            "<bos>" + exchange("c\n\nq", "z"));
  format.assistant = "{answers.txt.0}";
  EXPECT_TRUE(refuses(rows, format, {"`answers.txt` is missing"}));
}

}  // namespace
}  // namespace burnish
