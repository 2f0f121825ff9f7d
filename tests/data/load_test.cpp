#include <set>

#include "data/data_fixture.h"
#include "data/files/row_reader.h"

namespace burnish {
namespace {

using Load = DataTest;
using Texts = std::vector<std::string>;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes.push_back(static_cast<char>(big_endian ? unit >> 8 : unit));
    bytes.push_back(static_cast<char>(big_endian ? unit : unit >> 8));
  }
  return bytes;
}

std::string numbered_rows(int count) {
  std::string rows;
  for (int i = 0; i < count; ++i) rows += fmt::format("{{\"text\": \"{}\"}}\n", i);
  return rows;
}

TEST_F(Load, FilesAsPeopleSaveThemGiveTheSameTokens) {
  const std::u16string_view wide = u"\uFEFF{\"text\": \"é😀\"}\r\n{\"text\": \"]\\\"},\"}\r\n";
  const std::vector<std::pair<std::string, int64_t>> files_and_last_lines = {
      {"{\"text\": \"é😀\"}\n{\"text\": \"]\\\"},\"}\n", 2},
      {"\uFEFF{\"text\": \"é😀\"}\r\n{\"text\": \"]\\\"},\"}", 2},
      {"{\"text\": \"é😀\"}\r{\"text\": \"]\\\"},\"}\r", 2},
      {"\n{\"text\": \"é😀\"}\n \t\n\n{\"text\": \"]\\\"},\", \"other\": [1]}\n\n", 5},
      {"[{\"text\": \"é😀\"}, {\"text\": \"]\\\"},\"}]", 1},
      {"\uFEFF[\n {\n  \"text\": \"é😀\"\n },\n {\n  \"text\": \"]\\\"},\"\n }\n]\n", 5},
      {"{\n \"text\": \"é😀\"\n}\n{\n \"text\": \"]\\\"},\"\n}\n", 4},
      {utf16(wide, false), 2},
      {utf16(wide, true), 2}};
  for (const auto& [content, last_line] : files_and_last_lines) {
    const LoadedData data = load(content, CompletionFormat{});
    ASSERT_EQ(show(data), (Texts{"«<bos>é😀<eos>»", "«<bos>]\"},<eos>»"})) << content;
    EXPECT_EQ(data.samples.origin(1).line, last_line) << content;
  }
}

TEST_F(Load, ABadRowStopsTheRunWithItsLine) {
  const CompletionFormat text;
  EXPECT_TRUE(
      refuses("{\"text\": \"a\"}\n\n{\"text\": \"b\"\n{\"text\": \"c\"}\n", text, {"rows.jsonl:3", "not valid JSON"}));
  EXPECT_TRUE(refuses("{\"text\": \"é\"}\n{\"text\": \"\xe9\"}", text, {"rows.jsonl:2", "UTF-8", "`encoding: "}));
  EXPECT_TRUE(refuses("{\"text\": \"a\"}\n\"b\"", text, {"rows.jsonl:2", "must be a JSON object"}));
  EXPECT_TRUE(refuses("{\"text\": \"a\"}\n{\"body\": \"b\"}", text,
                      {"rows.jsonl:2", "`text` is missing", "field", "has `body`"}));
  EXPECT_TRUE(refuses("{\"text\": [7]}", text, {"rows.jsonl:1", "must be a string"}));
  EXPECT_TRUE(refuses("[{\"text\": \"a\"},\n{\"text\": \"b\"}", text, {"rows.jsonl:2", "not closed"}));
  EXPECT_TRUE(refuses("[{\"text\": \"a\"}\n{\"text\": \"b\"}]", text, {"rows.jsonl:2", "comma"}));
  EXPECT_TRUE(refuses("[{\"text\": \"a\"}]\n[{\"text\": \"b\"}]", text, {"rows.jsonl:2", "follows"}));
  EXPECT_TRUE(refuses("[{\"text\": \"a},\n{\"text\": \"b\"}]", text, {"rows.jsonl:1", "not valid JSON"}));
  EXPECT_TRUE(refuses(utf16(u"\uFEFF{}\n\xd800{}", false), text, {"rows.jsonl:2", "UTF-16"}));
  EXPECT_TRUE(refuses(" \n", text, {"rows.jsonl", "no rows"}));
}

TEST_F(Load, NamesTheKindsOfFileThatItCannotRead) {
  EXPECT_TRUE(refuses("PK\3\4....", CompletionFormat{}, {"rows.jsonl", "ZIP file or a workbook"}));
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\n", CompletionFormat{}, {"git lfs pull"}));
  EXPECT_TRUE(refuses("<!DOCTYPE html>\n<html>", CompletionFormat{}, {"web page"}));
  EXPECT_TRUE(is_refused([&] { load("{}", CompletionFormat{}, "rows.parquet"); }, {"neither Parquet nor Arrow"}));
}

TEST_F(Load, PassesOverWhatPastingLeavesAndNamesWhatMayBeDamage) {
  const CompletionFormat text;
  const Texts expected = {"«<bos>a,}<eos>»", "«<bos>b<eos>»"};
  for (const std::string_view rows : {"```json\n{\"text\": \"a,}\"}\n{\"text\": \"b\"}\n```\n",
                                      "// Mine\n{\"text\": \"a,}\"}\n// {\"text\": \"c\"}\n{\"text\": \"b\"}",
                                      "{\"text\": \"a,}\", },\n{\"text\": \"b\", \"tags\": [1,]},"}) {
    EXPECT_EQ(show(load(std::string(rows), text)), expected) << rows;
  }
  EXPECT_EQ(show(load("```csv\r\nid,text\r\n1,\"a,}\"\r\n2,b\r\n```", text, "rows.csv")), expected);
  EXPECT_TRUE(refuses("```json\n{\"text\": \"a\"}", text, {"rows.jsonl", "not closed"}));
  EXPECT_TRUE(refuses("```json\n{\"text\": \"a\"}\n{\"text\": \"b\",\n```", text, {"rows.jsonl:3", "not valid JSON"}));
  EXPECT_TRUE(refuses("{\"text\": \"a\"}\n```", text, {"rows.jsonl:2", "Markdown"}));
  EXPECT_TRUE(refuses("{\"instruction\": null}", InstructionFormat{}, {"`instruction`", "fill it in"}));
}

TEST_F(Load, ReadsEachKindByItsExtensionOrItsType) {
  const Texts expected = {"«<bos>a, b<eos>»", "«<bos>007<eos>»"};
  EXPECT_EQ(show(load("id,Text\n1,\"a, b\"\n2,007\n", CompletionFormat{}, "rows.CSV")), expected);
  EXPECT_EQ(show(load("id\ttext\n1\ta, b\n2\t007\n", CompletionFormat{}, "rows.tsv")), expected);
  const LoadedData lines = load("a, b\r\n \r\n007", CompletionFormat{}, "rows.txt");
  EXPECT_EQ(show(lines), expected);
  EXPECT_EQ(lines.samples.origin(1).line, 3);
  const auto table = folder.write("table.txt", "text\na, b\n007\n");
  EXPECT_EQ(show(load_all({{.path = table, .format = CompletionFormat{}, .kind = FileKind::Csv}})), expected);
  EXPECT_EQ(show(load_all({{.path = "csv", .data_files = {table}, .format = CompletionFormat{}}})), expected);
}

TEST_F(Load, ABlankCellTrainsNothing) {
  const LoadedData data = load("instruction,input,output\nq,,NA\nr,,\n", InstructionFormat{}, "rows.csv");
  EXPECT_EQ(show(data), (Texts{"<bos>q «NA<eos>»"}));
  EXPECT_TRUE(data.audit.dropped.at(Fate::NothingToTrain).text().ends_with("rows.csv:3"));
}

TEST_F(Load, RefusesARowPastTheLimits) {
  const std::string deep = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  EXPECT_TRUE(refuses("{\"text\": " + deep + "}", CompletionFormat{}, {"rows.jsonl:1", "nested more than 200"}));
  const std::string large = "a\n" + std::string(kMaxRowBytes + 1, 'x');
  EXPECT_TRUE(is_refused([&] { load(large, CompletionFormat{}, "rows.txt"); }, {"rows.txt:2", "larger than 32 MiB"}));
}

TEST_F(Load, DropsDuplicatesAcrossDataSetsButNotOtherLabels) {
  const auto first = folder.write("a.jsonl", R"({"input_ids": [1, 2, 3]}
      {"input_ids": [1, 2, 3], "labels": [-100, -100, 3]}
      {"input_ids": [1, 2, 3], "note": "other columns do not count"})");
  const auto second = folder.write("b.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 2, 3]}");
  EXPECT_EQ(load_all({{.path = first}, {.path = second}}).audit.kept, 5);
  options.deduplicate = true;
  const Audit audit = load_all({{.path = first}, {.path = second}}).audit;
  EXPECT_TRUE(audit.summary().starts_with("3 kept, 2 dropped: 8 tokens, 4 trained")) << audit.summary();
  EXPECT_EQ(audit.dropped.at(Fate::Duplicate).text(), first.string() + ":3, " + second.string() + ":2");
}

TEST_F(Load, SevenKeptThreeDroppedWithLines) {
  options.sequence_len = 64;
  const auto row = [](size_t length) {
    return R"({"output": "yes", "instruction": ")" + std::string(length, 'x') + "\"}\n";
  };
  std::string rows;
  for (int line = 1; line <= 10; ++line) rows += row(line % 3 == 0 ? 200 : 5);
  const Audit audit = load(rows, InstructionFormat{}).audit;
  EXPECT_TRUE(audit.summary().starts_with("7 kept, 3 dropped: 77 tokens, 28 trained")) << audit.summary();
  for (const char* part : {"rows.jsonl:3,", "rows.jsonl:6,", "rows.jsonl:9)", "raise `sequence_len` to 206"}) {
    EXPECT_NE(audit.summary().find(part), std::string::npos) << audit.summary();
  }
  EXPECT_TRUE(refuses(row(200) + row(200), InstructionFormat{}, {"0 kept, 2 dropped", "sequence_len"}));
  options.excess_length_strategy = ExcessLength::Raise;
  EXPECT_TRUE(refuses(rows, InstructionFormat{}, {"rows.jsonl:3", "206 tokens"}));
}

TEST_F(Load, TruncatesOnlyWhatKeepsATargetAndDropsTheShortAndTheEmpty) {
  options = {.sequence_len = 6, .min_sample_len = 4, .excess_length_strategy = ExcessLength::Truncate};
  const LoadedData data = load(R"({"instruction": "a", "output": "bcdefg"}
      {"instruction": "abcdefg", "output": "h"}
      {"instruction": "a"}
      {"instruction": "abc", "output": null})",
                               InstructionFormat{});
  EXPECT_EQ(show(data), (Texts{"<bos>a «bcd»"}));
  EXPECT_EQ(data.audit.truncated, 1);
  EXPECT_TRUE(data.audit.dropped.at(Fate::TooLong).text().ends_with("rows.jsonl:2"));
  EXPECT_TRUE(data.audit.dropped.at(Fate::TooShort).text().ends_with("rows.jsonl:3"));
  EXPECT_TRUE(data.audit.dropped.at(Fate::NothingToTrain).text().ends_with("rows.jsonl:4"));
}

TEST_F(Load, ThreadsChangeNeitherTheOrderNorTheFirstError) {
  const std::string rows = numbered_rows(2500);
  const Texts expected = show(load(rows, CompletionFormat{}));
  EXPECT_EQ(expected.at(2499), "«<bos>2499<eos>»");
  options.threads = 4;
  EXPECT_EQ(show(load(rows, CompletionFormat{})), expected);
  EXPECT_TRUE(refuses(rows + "{}\n{}\n{}\n{}\n{}\n", CompletionFormat{}, {"rows.jsonl:2501:"}));
}

TEST_F(Load, SlicesCountRowsAcrossTheFilesOfASplit) {
  folder.write("set/train-1.jsonl", numbered_rows(6));
  folder.write("set/train-2.json", numbered_rows(4));
  folder.write("set/test.jsonl", numbered_rows(1));
  const auto lines = [&](const char* split) {
    const LoadedData data = load_all({{.path = folder.path() / "set", .split = split, .format = CompletionFormat{}}});
    std::string text;
    for (int64_t i = 0; i < data.samples.size(); ++i) text += std::to_string(data.samples.origin(i).line);
    return text;
  };
  EXPECT_EQ(lines(""), "1234561234");
  EXPECT_EQ(lines("train[:20%]"), "12");
  EXPECT_EQ(lines("train[25%:75%]"), "345612");  // 2.5 rounds to 2, and 7.5 to 8.
  EXPECT_EQ(lines("train[-3:500]"), "234");
  EXPECT_EQ(lines("test"), "1");
  EXPECT_EQ(lines("train[:2] + test+train[8:]"), "12134");
  for (const char* split :
       {"train[:1%]", "train[3]", "train[:x]", "train[:200%]", "train+", "train[10:]", "train[:0]", "dev"}) {
    EXPECT_TRUE(is_refused([&] { lines(split); }, {split}));
  }
}

TEST_F(Load, ShardsAreDisjointAndCoverTheRows) {
  const auto file = folder.write("rows.jsonl", numbered_rows(100));
  std::set<int64_t> lines;
  for (int64_t shard = 0; shard < 3; ++shard) {
    const Dataset samples =
        load_all({{.path = file, .format = CompletionFormat{}, .shards = 3, .shards_idx = shard}}).samples;
    EXPECT_EQ(samples.size(), shard == 0 ? 34 : 33);
    EXPECT_GT(samples.origin(samples.size() - 1).line - samples.origin(0).line, 50);
    for (int64_t i = 0; i < samples.size(); ++i) lines.insert(samples.origin(i).line);
  }
  EXPECT_EQ(lines.size(), 100);
}

TEST_F(Load, JoinsDataSetsInOrder) {
  const std::filesystem::path first = folder.write("b.jsonl", R"({"instruction": "q", "output": "a"})");
  folder.write("a.jsonl", R"({"body": "t"})");
  const LoadedData data =
      load_all({{.path = "json", .data_files = {first.string()}, .format = InstructionFormat{}},
                {.path = folder.path(), .data_files = {"a.jsonl"}, .format = CompletionFormat{"body"}}});
  EXPECT_EQ(show(data), (Texts{"<bos>q «a<eos>»", "«<bos>t<eos>»"}));
  EXPECT_EQ(data.samples.origin(1).text(), (folder.path() / "a.jsonl:1").string());
}

TEST_F(Load, OnlyLongWorkReportsItsProgress) {
  std::string rows;
  for (int count = 0; count < 4096; ++count) rows += R"({"text": "a", "id": ")" + std::string(300, '0') + "\"}\n";
  Texts lines;
  storage.progress = [&](const std::string& line) { lines.push_back(line.substr(line.rfind('/') + 1)); };
  storage.between_reports = std::chrono::hours(1);
  load(rows, CompletionFormat{});
  EXPECT_EQ(lines, Texts{});
  storage.between_reports = {};
  load(rows, CompletionFormat{});
  EXPECT_EQ(lines, (Texts{"rows.jsonl: 2048 rows, 50%", "rows.jsonl: 4096 rows, 100%"}));
}

}  // namespace
}  // namespace burnish
