#include <map>

#include "core/error.h"
#include "engine/recovery/inspection.h"
#include "engine/recovery/output_folder.h"
#include "io/faulty_file_system.h"
#include "io/files.h"
#include "io/folder_lock.h"
#include "io/hash.h"
#include "support/testing.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Fault = FaultyFileSystem::Fault;

/// The content of each checkpoint's files, by step.
using State = std::map<int64_t, std::string>;

constexpr int64_t kNever = 1 << 30;

void ignore(const std::string& /*notice*/) {}

AddFiles files_with(const std::string& content) {
  return [content](FileSet& files) {
    for (const std::string_view name : {kAdapterFile, kOptimizerFile}) files.add(name, content);
    add_manifest(files, {{"run", "the run"}});
  };
}

/// Without the cost of real syncs.
void save(const fs::path& folder, int64_t step, const std::string& content, int64_t limit = 0, int64_t best = 0) {
  FaultyFileSystem files(folder, kNever, Fault::Error);
  EXPECT_TRUE(OutputFolder(folder, limit, ignore, files).save_checkpoint(step, best, files_with(content)));
}

State state_of(const fs::path& folder) {
  State state;
  for (const auto& [path, step] : list_checkpoints(folder)) {
    const Inspection inspection = inspect_folder(path);
    state[step] = inspection.problems.empty() ? read_file(saved_file(path, kAdapterFile)) : inspection.problems[0];
  }
  return state;
}

/// Saves `step` beside checkpoint-10 with `save_total_limit: 1`, failing each operation in turn. Checks the folder as
/// the process leaves it and as power cuts would, and that the next save puts all in order.
void fail_each_operation(int64_t step, Fault fault) {
  const State before = {{10, "old"}};
  const State after = {{step, "new"}};
  State both = after;
  both.insert(before.begin(), before.end());
  bool failed = true;
  for (int64_t failing = 0; failed; ++failing) {
    SCOPED_TRACE(fmt::format("operation {}", failing));
    const TemporaryFolder root;
    save(root.path(), 10, "old");
    FaultyFileSystem files(root.path(), failing, fault);
    int notices = 0;
    OutputFolder output(root.path(), 1, [&](const std::string& /*notice*/) { ++notices; }, files);
    const bool saved = output.save_checkpoint(step, 0, files_with("new"));
    failed = files.has_failed();
    EXPECT_EQ(notices, failed ? 1 : 0);
    for (uint64_t cut = 0; cut <= 6; ++cut) {
      if (cut > 0) files.cut_power((cut - 1) * (failing + 1));
      const State state = state_of(root.path());
      EXPECT_TRUE(state == after || (failed && state == both) || (!saved && state == before))
          << testing::PrintToString(state);
    }
    save(root.path(), 30, "next", 1);
    EXPECT_EQ(names_in_folder(root.path()), std::vector<fs::path>{"checkpoint-30"});
  }
}

TEST(Checkpoints, AFullDiskKeepsTheEarlierOne) { fail_each_operation(20, Fault::Error); }

TEST(Checkpoints, AKillOrPowerCutLeavesTheOldStateOrTheNew) { fail_each_operation(20, Fault::Death); }

TEST(Checkpoints, TheOnlyOneIsReplacedSafely) {
  fail_each_operation(10, Fault::Error);
  fail_each_operation(10, Fault::Death);
}

TEST(Checkpoints, PruningSparesTheBestAndIgnoresLaterOnes) {
  const TemporaryFolder root;
  for (const int64_t step : {5, 10, 15, 100}) save(root.path(), step, "old");
  save(root.path(), 20, "new", 2, 5);
  EXPECT_EQ(state_of(root.path()), (State{{5, "old"}, {15, "old"}, {20, "new"}, {100, "old"}}));
}

TEST(Checkpoints, DiskSpaceCountsTheOneThatIsSavedBeforePruning) {
  const TemporaryFolder root;
  const auto needed = [&](int64_t limit, bool afresh = false) {
    return OutputFolder(root.path(), limit, ignore)
        .bytes_needed({.checkpoint_bytes = 100, .final_bytes = 7, .checkpoints = 9, .starts_afresh = afresh});
  };
  EXPECT_EQ(needed(0), 907);
  EXPECT_EQ(needed(2), 307);
  for (const int64_t step : {1, 2, 3}) save(root.path(), step, "old");
  EXPECT_EQ(needed(2), 107);
  EXPECT_EQ(needed(2, true), 307);
}

TEST(Checkpoints, ARunWhoseFolderIsMovedLeavesItsSuccessorAlone) {
  const TemporaryFolder root;
  const fs::path folder = root.path() / "out";
  OutputFolder first(folder, 1, ignore);
  first.lock();
  first.claim("the first run", "");
  fs::rename(folder, root.path() / "moved");
  {
    OutputFolder second(folder, 1, ignore);
    second.lock();
    EXPECT_FALSE(first.save_checkpoint(20, 0, files_with("first")));
    EXPECT_TRUE(second.save_checkpoint(10, 0, files_with("second")));
  }
  EXPECT_FALSE(first.save_checkpoint(30, 0, files_with("first")));
  EXPECT_EQ(state_of(folder), (State{{10, "second"}}));

  fs::remove_all(folder);
  EXPECT_TRUE(first.save_checkpoint(40, 0, files_with("first")));
  EXPECT_TRUE(is_refused([&] { const FolderLock third(folder, ignore); }, {"is locked"}));
}

TEST(Manifest, EveryFlippedBitIsFound) {
  const TemporaryFolder root;
  save(root.path(), 1, "values");
  for (const std::string_view name : {kManifestFile, kOptimizerFile}) {
    const fs::path file = fs::path("checkpoint-1") / name;
    const std::string whole = read_file(root.path() / file);
    for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
      std::string damaged = whole;
      damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
      root.write(file, damaged);
      ASSERT_NE(state_of(root.path())[1].find(name), std::string::npos) << bit;
    }
    root.write(file, whole);
  }
  EXPECT_EQ(state_of(root.path())[1], "values");
}

TEST(Manifest, ALaterVersionIsRefusedAndNotTakenForDamage) {
  const TemporaryFolder root;
  FileSet files(root.path());
  add_manifest(files, {{"format_version", 2}});
  files.commit();
  EXPECT_TRUE(is_refused([&] { inspect_folder(root.path()); }, {"version 2", "upgrade"}));
}

TEST(Inspection, FindsEmptyArchivesAndMissingShardsButIgnoresHiddenFiles) {
  const TemporaryFolder root;
  root.write("pytorch_model.bin.index.json", R"({"weight_map": {"a": "1.bin", "b": "2.bin"}})");
  root.write("1.bin", "");
  root.write("._config.json", "a resource fork");
  const std::string folder = root.path();
  EXPECT_TRUE(holds_weights(folder));
  EXPECT_EQ(inspect_folder(folder).problems,
            (std::vector<std::string>{folder + "/2.bin: is missing", folder + "/1.bin: is empty"}));
}

TEST(Manifest, HashesAreThoseOfXxh128sum) { EXPECT_EQ(hash_of(""), "99aa06d3014798d86001c324468d497f"); }

TEST(PythonJson, NotANumberIsNullOutsideStrings) {
  const TemporaryFolder root;
  EXPECT_EQ(read_python_json(root.write("a.json", R"([NaN, -Infinity, "\"NaN\\", Infinity])")).dump(),
            R"([null,null,"\"NaN\\",null])");
}

TEST(FolderLock, KeepsOthersOutAndLeavesNothing) {
  const TemporaryFolder root;
  const fs::path folder = root.path() / "out";
  {
    const FolderLock lock(folder, ignore);
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_TRUE(is_refused([&] { const FolderLock second(folder, ignore); }, {"out: is locked"}));
    }
  }
  EXPECT_FALSE(path_exists(folder));
  root.write("out/.lock", "");
  EXPECT_NO_THROW(const FolderLock after_a_kill(folder, ignore));
}

}  // namespace
}  // namespace burnish
