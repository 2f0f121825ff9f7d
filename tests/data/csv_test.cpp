#include <algorithm>
#include <random>
#include <utility>

#include "core/error.h"
#include "data/files/row_reader.h"
#include "support/testing.h"

namespace burnish {
namespace {

using Texts = std::vector<std::string>;

class Csv : public testing::Test {
 protected:
  std::vector<RawRow> rows_of(std::string_view text) {
    notices.clear();
    const RowReader next = read_csv_rows(text, "t.csv", wanted, [this](const std::string& line) { notices += line; });
    std::vector<RawRow> rows;
    while (std::optional<RawRow> row = next()) rows.push_back(std::move(*row));
    return rows;
  }

  /// The rows as JSON, one after another.
  std::string read(std::string_view text) {
    std::string json;
    for (const RawRow& row : rows_of(text)) json += row.columns.dump();
    return json;
  }

  testing::AssertionResult refuses(std::string_view text, std::initializer_list<std::string_view> parts) {
    return is_refused([&] { read(text); }, parts);
  }

  Texts wanted = {"question", "Best_Answer"};
  std::string notices;
};

TEST_F(Csv, TablesAsPeopleSaveThemGiveTheSameRows) {
  for (const char* text : {
           "question,Best_Answer\nWhy?,1.50\n007,NA\n",
           "question;Best_Answer\r\nWhy?;1.50\r\n007;NA",
           "question\tBest_Answer\rWhy?\t1.50\r007\tNA\r",
           "question|Best_Answer\nWhy?|1.50\n007|NA\n",
           "\"question\",\"Best_Answer\"\n\"Why?\",\"1.50\"\n\"007\",\"NA\"\n",
           " QUESTION\u00a0,best answer \nWhy?,1.50\n007,NA\n",
           "question, Best_Answer\nWhy?, 1.50\n007, \"NA\"\n",
           "question,Best_Answer,\nWhy?,1.50,\n007,NA,,\n",
           ",question,Best_Answer\n0,Why?,1.50\n1,007,NA\n",
           "\n,\nquestion,Best_Answer\n\nWhy?,1.50\n , \n,\n007,NA\n\n",
           "question,Best_Answer\nWhy?,1.50\nQuestion,best answer\n007,NA\n",
           "sep=;\nquestion;Best_Answer\nWhy?;1.50\n007;NA\n",
           "question,Best_Answer\nWhy?,1.50\n\uFEFFquestion,Best_Answer\n007,NA\n",
       }) {
    EXPECT_EQ(read(text), R"({"question":"Why?","Best_Answer":"1.50"}{"question":"007","Best_Answer":"NA"})") << text;
    EXPECT_EQ(notices, "") << text;
  }
}

TEST_F(Csv, SkipsATitleAndSaysSo) {
  for (const std::string title : {"Export, May, all\n\n", "Question;\n;\n", "\"An open quote\n# by me\n"}) {
    EXPECT_EQ(read(title + "question;Best_Answer\na, b;c\n"), R"({"question":"a, b","Best_Answer":"c"})") << title;
    EXPECT_TRUE(notices.starts_with("t.csv:3: this line is the header")) << notices;
  }
}

TEST_F(Csv, SkipsATitleAboveNamesThatAreNotKnown) {
  for (const std::string title : {"Tickets\n\n", "Tickets,,\n,,\n"})
    EXPECT_EQ(read(title + "Nr,Frage,Antwort\n1,a,b\n"), R"({"Nr":"1","Frage":"a","Antwort":"b"})") << title;
}

TEST_F(Csv, ARowIsNotTakenForTheHeader) {
  EXPECT_EQ(read("id,kind\n1,question\n2,x\n"), R"({"id":"1","kind":"question"}{"id":"2","kind":"x"})");
  EXPECT_EQ(read("kind\nquestion\nx\n"), R"({"kind":"question"}{"kind":"x"})");
}

TEST_F(Csv, SaysWhereRowsMayBeLost) {
  EXPECT_EQ(read("question\na\nQuestion\n"), R"({"question":"a"})");
  EXPECT_TRUE(notices.starts_with("t.csv:3: this row equals the header")) << notices;
  read("question\tx\na\t\"Well\nb\t5\"\n");
  EXPECT_TRUE(notices.starts_with("t.csv:2: a quoted cell holds tabs and line breaks")) << notices;
}

TEST_F(Csv, KeepsCellsAsTyped) {
  EXPECT_EQ(read("question,Best_Answer\n5\" disk , yes\n\"a\r\n\"\"b\"\"\",\n"),
            R"({"question":"5\" disk ","Best_Answer":" yes"}{"question":"a\n\"b\"","Best_Answer":null})");
  EXPECT_EQ(notices, "t.csv:2: `question` starts or ends with a space; such spaces are kept, here and in later rows");
  EXPECT_EQ(read("question, Best_Answer\na,b \nc, d\n"),
            R"({"question":"a","Best_Answer":"b "}{"question":"c","Best_Answer":" d"})");
  EXPECT_EQ(read("question\nOne, two; three\n"), R"({"question":"One, two; three"})");
  EXPECT_EQ(read("ID;Other\n1;2\n"), R"({"ID":"1","Other":"2"})");
  EXPECT_EQ(read("Question,question\n1,2\n"), R"({"Question":"1","question":"2"})");
}

TEST_F(Csv, NamesTheCauseOfWhatIsAmbiguous) {
  EXPECT_TRUE(refuses("question,x\na,b\nOne, two,c\n", {"t.csv:3", "3 cells", "line 1 has 2", "quotes"}));
  EXPECT_TRUE(refuses("question,x\na\nb,c\n", {"t.csv:2", "1 cell", "line break"}));
  EXPECT_TRUE(refuses("question,x\na,b\n\"c,d\ne,f\n", {"t.csv:3", "not closed"}));
  EXPECT_TRUE(refuses("question\tx\n\"Hi,\" he said\tb\n", {"t.csv:2", "closing quote", "double each quote"}));
  EXPECT_TRUE(refuses("Question,QUESTION\na,b\n", {"t.csv:1", "`question` twice"}));
  EXPECT_TRUE(refuses("question,x\n" + std::string(kMaxColumns, ','), {"t.csv:2", "more than 10000 cells"}));
  EXPECT_TRUE(refuses("question" + std::string(kMaxColumns, ';') + "x\n", {"t.csv:1", "more than 10000 cells"}));
  EXPECT_TRUE(refuses("question,x\na,b\nX,Question\nc,d\n", {"t.csv:3", "another order"}));
}

std::string random_string(std::mt19937& random, const Texts& pieces, size_t most) {
  std::string text;
  for (size_t left = random() % (most + 1); left > 0; --left) text += pieces[random() % pieces.size()];
  return text;
}

/// Writes a table in a dialect chosen at random.
class TableWriter {
 public:
  explicit TableWriter(std::mt19937& random)
      : separator_(",;\t|"[random() % 4]),
        ending_(Texts{"\n", "\r\n", "\r"}[random() % 3]),
        quotes_all_(random() % 2 == 0) {}

  void add(const Texts& cells) {
    for (const std::string& cell : cells) {
      if (&cell != cells.data()) text += separator_;
      const bool is_quoted = quotes_all_ || cell.find_first_of(std::string{'"', '\n', separator_}) != std::string::npos;
      if (is_quoted) text += '"';
      for (const char byte : cell) text += byte == '\n' ? end_line() : std::string(byte == '"' ? 2 : 1, byte);
      if (is_quoted) text += '"';
    }
    text += end_line();
  }

  std::string text;
  int64_t line = 1;

 private:
  std::string end_line() {
    ++line;
    return ending_;
  }

  char separator_;
  std::string ending_;
  bool quotes_all_;
};

TEST_F(Csv, AnyTableSurvivesEachDialect) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    Texts header = Texts{"question", "Best_Answer", "c", "d"};
    header.resize(1 + random() % 4);
    TableWriter writer(random);
    if (random() % 4 == 0 && header.size() > 1) writer.add({"A title"});
    writer.add(header);
    std::vector<std::pair<int64_t, std::string>> expected;
    for (size_t left = random() % 6; left > 0; --left) {
      Texts cells;
      Json row;
      for (const std::string& name : header) {
        const std::string& cell =
            cells.emplace_back(random_string(random, {"a", "é", "0", " ", ",", ";", "\t", "|", "\"", "\n"}, 5));
        row.set(name, cell.empty() ? Json() : Json(cell));
      }
      const auto has_text = [](const std::string& cell) { return cell.find_first_not_of(" \t") != std::string::npos; };
      if (std::ranges::any_of(cells, has_text)) expected.emplace_back(writer.line, row.dump());
      writer.add(cells);
    }
    decltype(expected) found;
    for (const RawRow& row : rows_of(writer.text)) found.emplace_back(row.line, row.columns.dump());
    ASSERT_EQ(found, expected) << writer.text;
  }
}

TEST_F(Csv, AnyTextGivesRowsInOrderOrARefusalWithALine) {
  std::mt19937 random(2);
  int64_t rows = 0;
  int64_t refusals = 0;
  for (int round = 0; round < 3000; ++round) {
    const std::string text =
        random_string(random, {"question", "a", " ", ",", ";", "\"", "\n", "\n", "\r", "\uFEFF", "sep="}, 16);
    try {
      int64_t line = 1;
      for (const RawRow& row : rows_of(text)) {
        ASSERT_GT(row.line, std::exchange(line, row.line)) << text;
        ASSERT_NE(row.columns.get_if<Json::Object>(), nullptr) << text;
        ++rows;
      }
    } catch (const InputError& error) {
      ASSERT_TRUE(std::isdigit(error.what()[std::size("t.csv")])) << error.what();
      ++refusals;
    }
  }
  EXPECT_GT(rows, 300);
  EXPECT_GT(refusals, 300);
}

}  // namespace
}  // namespace burnish
