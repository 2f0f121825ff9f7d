#include "data/source.h"

#include "io/glob.h"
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

  TemporaryFolder folder;
  std::string notices;
};

TEST_F(Source, AFolderWithoutSplitsIsAllTrain) {
  write({"b.jsonl", "a.json.gz", "more/latest.jsonl", ".git/x.json", "__MACOSX/a.json", "notes.txt", "README.md",
         "state.json"});
  std::filesystem::create_directory_symlink(folder.path(), folder.path() / "more/loop");
  EXPECT_EQ(files(), "a.json.gz b.jsonl more/latest.jsonl");
  EXPECT_EQ(files({.is_for_evaluation = true}), files());
  EXPECT_EQ(notices, "");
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
  EXPECT_NE(notices.find("named after no split: TestSet.csv"), std::string::npos) << notices;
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
  EXPECT_TRUE(is_refused([&] { files({.names = {"escape"}, .card = card}); }, {"holds no JSON"}));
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

}  // namespace
}  // namespace burnish
