#include "platform/saving.h"

#include <set>
#include <string>

#include "core/error.h"
#include "platform/faulty_file_system.h"
#include "platform/files.h"
#include "support/testing.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Fault = FaultyFileSystem::Fault;
using Names = std::set<std::string>;

constexpr int64_t kNever = 1 << 30;

std::string content_of(const fs::path& path) { return path_exists(path) ? read_file(path) : "absent"; }

Names names_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

struct Trial {
  std::function<void(const TemporaryFolder&)> set_up;
  std::function<void(const fs::path&, FileSystem&)> save;
  /// `finished` says that `save` returned.
  std::function<void(const fs::path&, bool finished)> check;
};

/// Fails each operation in turn. Checks the folder as the process leaves it, and as eight power cuts would.
void fail_each_operation(const Trial& trial, Fault fault) {
  bool failed = true;
  for (int64_t failing = 0; failed; ++failing) {
    const TemporaryFolder root;
    trial.set_up(root);
    FaultyFileSystem files(root.path(), failing, fault);
    bool finished = true;
    try {
      trial.save(root.path(), files);
    } catch (const Error&) {
      finished = false;
    }
    failed = files.has_failed();
    SCOPED_TRACE(fmt::format("operation {}", failing));
    EXPECT_EQ(finished, !failed);
    trial.check(root.path(), finished);
    for (uint64_t cut = 0; cut < 8; ++cut) {
      files.cut_power(cut * (failing + 1));
      trial.check(root.path(), finished);
    }
  }
}

/// Completes an interrupted save without the cost of real syncs.
void recover(const fs::path& root, const fs::path& folder) {
  FaultyFileSystem files(root, kNever, Fault::Error);
  prepare_output_folder(folder, files);
}

void save_new_set(const fs::path& folder, FileSystem& files) {
  FileSet set(folder, files);
  for (const char* name : {"a", "b", "c"}) set.add(name, "new");
  set.commit();
}

/// All three files are `before`, or all are new.
void check_set(const fs::path& root, const fs::path& folder, const std::string& before, bool finished) {
  const auto versions = [](const auto& locate) {
    return Names{content_of(locate("a")), content_of(locate("b")), content_of(locate("c"))};
  };
  const auto plainly = [&](const char* name) { return folder / name; };
  const Names saved = versions([&](const char* name) { return saved_file(folder, name); });
  EXPECT_TRUE(saved == Names{"new"} || (!finished && saved == Names{before})) << testing::PrintToString(saved);

  Names seen_by_others = versions(plainly);
  if (!finished) seen_by_others.erase("absent");
  EXPECT_TRUE(seen_by_others.empty() || seen_by_others == Names{"new"} ||
              (!finished && seen_by_others == Names{before}))
      << testing::PrintToString(seen_by_others);

  recover(root, folder);
  EXPECT_EQ(versions(plainly), saved);
  for (const std::string& name : names_in(folder)) EXPECT_FALSE(name.starts_with('.')) << name;
}

class Interrupted : public testing::TestWithParam<Fault> {};
INSTANTIATE_TEST_SUITE_P(Saving, Interrupted, testing::Values(Fault::Error, Fault::Death));

TEST_P(Interrupted, FileIsOldOrNew) {
  fail_each_operation({.set_up = [](const TemporaryFolder& root) { root.write("file", "old"); },
                       .save = [](const fs::path& root, FileSystem& files) { save_file(root / "file", "new", files); },
                       .check =
                           [](const fs::path& root, bool finished) {
                             const std::string content = content_of(root / "file");
                             EXPECT_TRUE(content == "new" || (!finished && content == "old")) << content;
                           }},
                      GetParam());
}

TEST_P(Interrupted, SetIsOldOrNew) {
  fail_each_operation({.set_up =
                           [](const TemporaryFolder& root) {
                             for (const char* name : {"a", "b", "c", "other"}) root.write(name, "old");
                           },
                       .save = save_new_set,
                       .check =
                           [](const fs::path& root, bool finished) {
                             check_set(root, root, "old", finished);
                             EXPECT_EQ(content_of(root / "other"), "old");
                           }},
                      GetParam());
}

TEST_P(Interrupted, ADroppedFileGoesWithTheOldOnes) {
  const auto set_up = [](const TemporaryFolder& root) {
    for (const char* name : {"a", "stale"}) root.write(name, "old");
  };
  const auto save = [](const fs::path& root, FileSystem& files) {
    FileSet set(root, files);
    for (const char* name : {"a", "stale"}) set.drop(name);
    set.add("a", "new");
    set.commit();
  };
  const auto check = [](const fs::path& root, bool finished) {
    const std::string saved = content_of(saved_file(root, "a")) + " " + content_of(saved_file(root, "stale"));
    EXPECT_TRUE(saved == "new absent" || (!finished && saved == "old old")) << saved;
    const auto seen_by_others = [&] { return content_of(root / "a") + " " + content_of(root / "stale"); };
    EXPECT_NE(seen_by_others(), "new old");
    recover(root, root);
    EXPECT_EQ(seen_by_others(), saved);
  };
  fail_each_operation({set_up, save, check}, GetParam());
}

TEST_P(Interrupted, SetInANewFolderIsAbsentOrWhole) {
  fail_each_operation(
      {.set_up = [](const TemporaryFolder&) {},
       .save = [](const fs::path& root, FileSystem& files) { save_new_set(root / "runs/first", files); },
       .check = [](const fs::path& root, bool finished) { check_set(root, root / "runs/first", "absent", finished); }},
      GetParam());
}

TEST(FaultyFileSystem, ForgetsWhatWasNotSynced) {
  const TemporaryFolder root;
  FaultyFileSystem files(root.path(), kNever, Fault::Error);
  files.create(root.path() / "named")->write("content");
  files.sync_folder(root.path());
  files.create(root.path() / "nameless")->sync();
  files.cut_power(0);
  EXPECT_EQ(names_in(root.path()), Names{"named"});
  EXPECT_EQ(read_file(root.path() / "named"), "");
}

TEST(Saving, AnAbandonedSaveLeavesNothing) {
  const TemporaryFolder root;
  FileSet(root.path()).add("a", "new");
  EXPECT_THROW(save_file(root.path() / "b", [](OutputFile&) { fail("no content"); }), Error);
  EXPECT_EQ(names_in(root.path()), Names{});
}

TEST(Saving, WritesThroughALink) {
  const TemporaryFolder root;
  fs::create_symlink(root.write("target", "old"), root.path() / "link");
  save_file(root.path() / "link", "new");
  EXPECT_THROW(save_file(root.path() / "link", [](OutputFile&) { fail("no content"); }), Error);
  EXPECT_EQ(read_file(root.path() / "target"), "new");
  EXPECT_TRUE(fs::is_symlink(root.path() / "link"));
}

TEST(Saving, PreparesAnOutputFolderOrRefusesIt) {
  const TemporaryFolder root;
  prepare_output_folder(root.path() / "runs/first/");
  EXPECT_EQ(names_in(root.path() / "runs/first"), Names{});
  const fs::path file = root.write("file", "kept");
  EXPECT_TRUE(is_refused([&] { prepare_output_folder(file); }, {"file: cannot be the output folder"}));
  EXPECT_TRUE(is_refused([&] { prepare_output_folder(file / "below"); }, {"cannot be the output folder"}));
  EXPECT_EQ(read_file(file), "kept");
}

}  // namespace
}  // namespace burnish
