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

}  // namespace
}  // namespace burnish
