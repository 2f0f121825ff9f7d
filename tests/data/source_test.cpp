#include "data/source.h"

#include "platform/glob.h"
#include "support/testing.h"

namespace burnish {
namespace {

class Source : public testing::Test {
 protected:
  void write(std::initializer_list<const char*> names) const {
    for (const char* name : names) folder.write(name, "");
  }

  /// The names of the files that are read, below the folder.
  std::string files(DatasetOptions dataset = {}) {
    notices.clear();
    dataset.path = dataset.path.empty() ? folder.path() : folder.path() / dataset.path;
    std::string names;
    for (const DataPart& part :
         find_data(dataset, {.offline = true}, [this](const std::string& line) { notices += line; })) {
      for (const DataFile& file : part.files) names += " " + file.name.substr(folder.path().native().size() + 1);
    }
    return names.substr(1);
  }

  bool noticed(std::string_view part) const { return notices.find(part) != std::string::npos; }

  TemporaryFolder folder;
  std::string notices;
};

TEST_F(Source, AFolderWithoutSplitsIsAllTrain) {
  write({"b.jsonl", "a.json.gz", "more/latest.jsonl", ".git/x.json", "__MACOSX/a.json", "notes.txt", "README.md",
         "state.json"});
  std::filesystem::create_directory_symlink(folder.path(), folder.path() / "more/loop");
  EXPECT_EQ(files(), "a.json.gz b.jsonl more/latest.jsonl");
  EXPECT_EQ(files({.is_for_evaluation = true}), files());
  EXPECT_TRUE(noticed("another format than the rest: notes.txt;")) << notices;
  EXPECT_EQ(files({.kind = FileKind::Text}), "notes.txt");
  write({"copy.csv"});
  EXPECT_EQ(files(), "a.json.gz b.jsonl more/latest.jsonl");
  EXPECT_NE(notices.find("another format than the rest: copy.csv"), std::string::npos) << notices;
}

TEST_F(Source, FileNamesThenFoldersThenShardsNameTheSplits) {
  write({"chats.csv", "TestSet.csv", "chats_dev2.csv"});
  EXPECT_EQ(files(), "chats.csv");
  EXPECT_EQ(files({.split = "validation"}), "chats_dev2.csv");
  EXPECT_EQ(files({.split = "dev"}), "chats_dev2.csv");
  EXPECT_EQ(files({.is_for_evaluation = true}), "TestSet.csv");
  write({"train/test-prep.csv"});
  EXPECT_EQ(files(), "train/test-prep.csv");
  EXPECT_NE(notices.find("`train` leaves out TestSet.csv"), std::string::npos) << notices;
  write({"data/train_sft-00000-of-00002.parquet", "data/train_sft-00001-of-00002.parquet",
         "data/train-00000-of-00001-1a.parquet"});
  EXPECT_EQ(files(), "data/train-00000-of-00001-1a.parquet");
  EXPECT_EQ(files({.split = "train_sft[:5%]"}),
            "data/train_sft-00000-of-00002.parquet data/train_sft-00001-of-00002.parquet");
  EXPECT_TRUE(is_refused([&] { files({.split = "sft"}); }, {"no split `sft`", "train, train_sft"}));
}

TEST_F(Source, ACardOrAFolderNamesTheSubsets) {
  write({"en/a.csv", "en/b.csv", "fr/train.csv", "fr/test.csv"});
  EXPECT_EQ(files({.names = {"fr", "en"}}), "fr/train.csv en/a.csv en/b.csv");
  EXPECT_TRUE(is_refused([&] { files({.names = {"de"}}); }, {"no subset or folder `de`"}));
  Json card = parse_json(R"({"configs": [
      {"config_name": "english", "data_files": [{"split": "train", "path": ["en/b*"]}, {"split": "hard", "path": "**/a.*"}]},
      {"config_name": "french", "data_dir": "fr"},
      {"config_name": "escape", "data_files": "../*"}]})",
                         "card");
  EXPECT_EQ(files({.split = "hard+train", .names = {"english"}, .card = card}), "en/a.csv en/b.csv");
  EXPECT_EQ(files({.split = "test", .names = {"french"}, .card = card}), "fr/test.csv");
  EXPECT_TRUE(is_refused([&] { files({.card = card}); }, {"several subsets", "english, french, escape"}));
  EXPECT_TRUE(is_refused([&] { files({.names = {"escape"}, .card = card}); }, {"../*", "matches no data file"}));
}

TEST_F(Source, PatternsMatchAsInAShell) {
  write({"a.csv", "b.csv", "x/c.csv", "x/y/d.csv", "x/.e.csv", "v[1]/f.csv", "odd[1].csv"});
  EXPECT_EQ(files({.path = "*.csv"}), "a.csv b.csv odd[1].csv");
  EXPECT_EQ(files({.path = "x/**/*.csv"}), "x/c.csv x/y/d.csv");
  EXPECT_EQ(files({.path = "?/y/d.csv"}), "x/y/d.csv");
  EXPECT_EQ(files({.data_files = {"[b-c].csv", "odd[1].csv", "v[1]/*"}}), "b.csv odd[1].csv v[1]/f.csv");
  EXPECT_TRUE(is_refused([&] { files({.path = "*.json"}); }, {"no file or folder", "*.json"}));
  EXPECT_TRUE(is_refused([&] { files({.data_files = {"z.csv"}}); }, {"z.csv", "`data_files`"}));
  std::string stars;
  for (int i = 0; i < 100; ++i) stars += "**/";
  EXPECT_FALSE(matches_glob(stars + "x", stars + "y"));  // It must not try each way to share out the folders.
}

TEST_F(Source, AMistypedFileIsNotLookedUpOnTheHub) {
  const auto find = [](const char* path) { find_data({.path = path}, {.offline = true}, {}); };
  EXPECT_TRUE(is_refused([&] { find("nowhere/chats.jsonl"); }, {"no file or folder", "correct the path"}));
  EXPECT_TRUE(is_refused([&] { find("s3://bucket/chats"); }, {"download it"}));
  EXPECT_TRUE(is_refused([&] { find("someone/chats"); }, {"HF_HUB_OFFLINE"}));
}

TEST_F(Source, AGuessedSplitNamesWhatItLeavesOut) {
  write({"a/math.jsonl", "a/unit_tests.jsonl", "a/web_dev.jsonl", "b/math/x.jsonl", "b/code_eval/x.jsonl",
         "c/training_data/train.jsonl", "c/training_data/test.jsonl"});
  EXPECT_EQ(files({.path = "a"}), "a/math.jsonl");
  EXPECT_TRUE(noticed("leaves out unit_tests.jsonl, web_dev.jsonl;")) << notices;
  EXPECT_EQ(files({.path = "b"}), "b/math/x.jsonl");
  EXPECT_TRUE(noticed("leaves out code_eval/x.jsonl;")) << notices;
  files({.path = "c"});
  EXPECT_TRUE(noticed("named as evaluation data: training_data/test.jsonl;")) << notices;
}

TEST_F(Source, ASplitIsMatchedInWholeWords) {
  write({"latest.jsonl", "train_retrieval.jsonl", "train_devices.jsonl", "hard.jsonl", "shard.jsonl"});
  for (const char* path : {"", "*.jsonl"}) {
    for (const char* split : {"test", "val", "dev", "json"})
      EXPECT_TRUE(is_refused([&] { files({.path = path, .split = split}); }, {split})) << path;
    EXPECT_EQ(files({.path = path, .split = "hard"}), "hard.jsonl");
  }
  write({"validation.jsonl", "eval.jsonl", "test.jsonl"});
  for (const char* path : {"", "*.jsonl"}) {
    EXPECT_EQ(files({.path = path, .split = "val"}), "validation.jsonl");
    EXPECT_EQ(files({.path = path, .split = "eval"}), "eval.jsonl");
  }
}

TEST_F(Source, ACardIsTakenAtItsWord) {
  write({"test.jsonl", "c.jl"});
  const Json card = parse_json(R"({"configs": [{"config_name": "default", "data_files": [
      {"split": "train", "path": ["test.jsonl", "c.jl"]}, {"split": "extra", "path": ["test.jsonl", "gone.jsonl"]}]}]})",
                               "card");
  EXPECT_EQ(files({.card = card}), "test.jsonl");
  EXPECT_TRUE(noticed("c.jl")) << notices;
  EXPECT_TRUE(is_refused([&] { files({.split = "test", .card = card}); }, {"no split `test`"}));
  EXPECT_TRUE(is_refused([&] { files({.split = "extra", .card = card}); }, {"gone.jsonl", "matches no"}));
}

TEST_F(Source, EachVisibleFileIsReadOrNamed) {
  write({"a.txt", "README.md", "LICENSE.txt", "config.json"});
  EXPECT_EQ(files(), "a.txt");
  EXPECT_EQ(notices, "");
  write({"b.jsonl.xz", "c.md", "d.csv", "index.json"});
  EXPECT_EQ(files({.kind = FileKind::Csv}), "d.csv");
  EXPECT_TRUE(noticed("the rest: a.txt, b.jsonl.xz, c.md, index.json;")) << notices;
}

TEST_F(Source, ASavedDictionaryNamesItsSplitsExactly) {
  write({"dataset_dict.json", "train_sft/data.arrow", "train_sft/state.json", "train_sft/cache-0123abcd.arrow",
         "train_gen/data.arrow"});
  EXPECT_EQ(files({.split = "train_sft"}), "train_sft/data.arrow");
  EXPECT_EQ(files({.path = "train_sft"}), "train_sft/data.arrow");
  EXPECT_TRUE(is_refused([&] { files(); }, {"no split `train`", "train_gen, train_sft"}));
}

TEST_F(Source, NamedFilesAreReadOnceAndDoubtfulOnesNoticed) {
  write({"a.jsonl", "a.jsonl.gz", "test.jsonl"});
  EXPECT_EQ(files({.data_files = {"test.jsonl", "*.jsonl"}}), "test.jsonl a.jsonl");
  EXPECT_TRUE(noticed("but read once")) << notices;
  files({.path = "a.*"});
  EXPECT_TRUE(noticed("a compressed file of the same name")) << notices;
  EXPECT_EQ(files({.path = "*.jsonl", .split = "train"}), "a.jsonl");
  EXPECT_TRUE(noticed("named as evaluation data")) << notices;
  files({.path = "t*.jsonl"});
  EXPECT_EQ(notices, "");
}

TEST_F(Source, OneFileMayBeBothPathAndDataFiles) {
  write({"a.jsonl", "b.jsonl"});
  EXPECT_EQ(files({.path = "a.jsonl", .data_files = {folder.path() / "a.jsonl"}}), "a.jsonl");
  EXPECT_TRUE(is_refused([&] { files({.path = "a.jsonl", .data_files = {"b.jsonl"}}); }, {"keep one of them"}));
}

TEST_F(Source, NeitherAPatternNorAFolderTakesInOutputOrTestData) {
  write({"a.jsonl", "held.jsonl", "out/log.jsonl", "other/tokenizer.json", "other/trainer_state.json"});
  const std::vector passed_over = {folder.path() / "out", folder.path() / "held.jsonl"};
  EXPECT_EQ(files({.passed_over = passed_over}), "a.jsonl");
  EXPECT_EQ(files({.path = "**/*.json*", .passed_over = passed_over}), "a.jsonl");
  EXPECT_EQ(files({.path = "held.jsonl", .passed_over = passed_over}), "held.jsonl");
}

TEST(Slice, ANegativeShareCountsFromTheEndEvenIfItRoundsToNoRows) {
  const auto has_first_row = [](const char* split) {
    const DatasetOptions dataset{.split = split};
    return RowSelection(parse_split(dataset).at(0), dataset, [] { return 40; }).has(0);
  };
  EXPECT_FALSE(has_first_row("train[-1%:]"));
  EXPECT_TRUE(has_first_row("train[:-1%]"));
}

}  // namespace
}  // namespace burnish
