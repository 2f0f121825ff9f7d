#include "platform/cut_files.h"

#include <filesystem>
#include <string>

#include "io/bytes.h"
#include "support/testing.h"

namespace burnish {
namespace {

/// Data files, cache entries and weights are all read through such a mapping.
TEST(CutFiles, AMappedFileThatIsCutEndsTheCommandWithItsName) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.write("rows.jsonl", std::string(size_t{1} << 20, 'a'));
  const Bytes bytes{MappedFile(path)};
  std::filesystem::resize_file(path, 0);
  EXPECT_EXIT(std::exit(bytes.view().back()), testing::ExitedWithCode(2), "rows.jsonl: was cut short");
}

TEST(CutFiles, UnderAGuardItIsAnErrorEachTimeAndNothingIsSaved) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.write("rows.jsonl", std::string(size_t{1} << 20, 'a'));
  const std::filesystem::path saved = folder.write("saved", "old");
  const Bytes bytes{MappedFile(path)};
  std::filesystem::resize_file(path, 0);
  for (int call = 0; call < 2; ++call) {
    const CutFileGuard guard;
    refuse_cut_files();
    const std::string read(bytes.view());
    EXPECT_TRUE(is_refused([&] { save_file(saved, read); }, {"rows.jsonl: was cut short"}));
    FileSet files(folder.path());
    files.add("saved", read);
    EXPECT_TRUE(is_refused([&] { files.commit(); }, {"rows.jsonl: was cut short"}));
  }
  EXPECT_EQ(read_file(saved), "old");
}

}  // namespace
}  // namespace burnish
