#include <latch>
#include <map>

#include "core/error.h"
#include "platform/faulty_file_system.h"
#include "platform/files.h"
#include "platform/folder_lock.h"
#include "platform/hash.h"
#include "results/inspection.h"
#include "results/output_folder.h"
#include "support/testing.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Fault = FaultyFileSystem::Fault;

/// The content of each checkpoint's files, by step.
using State = std::map<int64_t, std::string>;

constexpr int64_t kNever = 1 << 30;

void ignore(const std::string& /*notice*/) {}

AddFiles files_with(const std::string& content, bool by_clock = false) {
  return [=](FileSet& files) {
    for (const std::string_view name : {kAdapterFile, kOptimizerFile}) files.add(name, content);
    add_manifest(files, {{"run", "the run"}, {"resume", Json::Object{{"by_clock", by_clock}}}});
  };
}

bool save_checkpoint(OutputFolder& output, int64_t step, const std::string& content, int64_t best = 0) {
  output.start_checkpoint(step, best, files_with(content), false);
  return output.finish_checkpoint() == step;
}

/// Without the cost of real syncs.
void save(const fs::path& folder, int64_t step, const std::string& content, int64_t limit = 0, int64_t best = 0) {
  FaultyFileSystem files(folder, kNever, Fault::Error);
  OutputFolder output(folder, limit, ignore, files);
  EXPECT_TRUE(save_checkpoint(output, step, content, best));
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
    const bool saved = save_checkpoint(output, step, "new");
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

TEST(Checkpoints, ThoseOfTheClockGoFirstAndDoNotFillTheDisk) {
  const TemporaryFolder root;
  OutputFolder output(root.path(), 3, ignore);
  const auto save_step = [&](int64_t step) {
    output.start_checkpoint(step, 0, files_with("", step % 10 != 0), false);
    output.finish_checkpoint();
  };
  for (const int64_t step : {3, 10, 13, 16, 20, 23}) save_step(step);
  EXPECT_EQ(state_of(root.path()), (State{{10, ""}, {20, ""}, {23, ""}}));

  fs::remove_all(root.path() / "checkpoint-10");
  output.keep_room(int64_t{1} << 60);
  save_step(26);
  EXPECT_EQ(state_of(root.path()), (State{{20, ""}, {26, ""}}));
}

TEST(Checkpoints, OnlyBurnishsOwnAreRemoved) {
  const TemporaryFolder root;
  for (const int64_t step : {2, 3}) save(root.path(), step, "old");
  root.write("checkpoint-1/adapter_model.bin", "another trainer's");
  root.write("checkpoint-2/notes.txt", "the user's");
  root.write("checkpoint-4/adapter_model.bin", "in the way");
  save(root.path(), 4, "new", 1);
  EXPECT_EQ(names_in_folder(root.path()),
            (std::vector<fs::path>{"checkpoint-1", "checkpoint-2", "checkpoint-4", "replaced"}));
  EXPECT_EQ(read_file(root.path() / "replaced/checkpoint-4/adapter_model.bin"), "in the way");
}

/// A disk that takes until it is told.
class SlowDisk final : public FileSystem {
 public:
  std::unique_ptr<OutputFile> create(const fs::path& path) override { return real_file_system().create(path); }
  void make_folder(const fs::path& path) override { real_file_system().make_folder(path); }
  void rename(const fs::path& from, const fs::path& to) override { real_file_system().rename(from, to); }
  void remove(const fs::path& path) override { real_file_system().remove(path); }
  void sync_folder(const fs::path& /*path*/) override { ready.wait(); }

  std::latch ready{1};
};

TEST(Checkpoints, TheRunGoesOnWhileOneReachesTheDisk) {
  const TemporaryFolder root;
  save(root.path(), 10, "old");
  SlowDisk disk;
  OutputFolder output(root.path(), 1, ignore, disk);
  output.start_checkpoint(20, 0, files_with("new"), true);
  EXPECT_EQ(output.finish_checkpoint(false), std::nullopt);
  EXPECT_EQ(state_of(root.path()), (State{{10, "old"}}));
  disk.ready.count_down();
  EXPECT_EQ(output.finish_checkpoint(), 20);
  EXPECT_EQ(state_of(root.path()), (State{{20, "new"}}));
}

void run_to_the_end(const fs::path& folder, const std::string& content, FileSystem& files) {
  OutputFolder output(folder, 0, ignore, files);
  output.claim("the run", "");
  save_checkpoint(output, 1, content);
  output.save_result(files_with(content));
}

TEST(Results, AKillOrPowerCutLeavesTheEarlierOneWhole) {
  bool failed = true;
  for (int64_t failing = 0; failed; ++failing) {
    SCOPED_TRACE(fmt::format("operation {}", failing));
    const TemporaryFolder root;
    FaultyFileSystem healthy(root.path(), kNever, Fault::Error);
    run_to_the_end(root.path(), "first", healthy);
    root.write("merged/model.safetensors", "first");
    FaultyFileSystem files(root.path(), failing, Fault::Death);
    try {
      run_to_the_end(root.path(), "second", files);
    } catch (const Error&) {
      EXPECT_TRUE(files.has_failed());
    }
    failed = files.has_failed();
    for (uint64_t cut = 0; cut <= 3; ++cut) {
      if (cut > 0) files.cut_power((cut - 1) * (failing + 1));
      FaultyFileSystem next(root.path(), kNever, Fault::Error);
      prepare_output_folder(root.path(), next);
      const bool is_replaced = read_file(root.path() / kAdapterFile) == "second";
      const fs::path first = is_replaced ? root.path() / "previous-run" : root.path();
      EXPECT_TRUE(failed || is_replaced);
      EXPECT_EQ(inspect_folder(root.path()).problems, std::vector<std::string>());
      EXPECT_EQ(inspect_folder(first).problems, std::vector<std::string>());
      EXPECT_EQ(read_file(first / kAdapterFile) + read_file(first / "merged/model.safetensors"), "firstfirst");
      const bool has_begun = path_exists(root.path() / "previous-run/checkpoint-1");
      EXPECT_EQ(state_of(has_begun ? root.path() / "previous-run" : root.path()), (State{{1, "first"}}));
      EXPECT_EQ(has_unfinished_run(root.path()), has_begun && !is_replaced);
      EXPECT_EQ(path_exists(root.path() / "previous-run"), has_begun);
    }
  }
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
    EXPECT_FALSE(save_checkpoint(first, 20, "first"));
    EXPECT_TRUE(save_checkpoint(second, 10, "second"));
  }
  EXPECT_FALSE(save_checkpoint(first, 30, "first"));
  EXPECT_EQ(state_of(folder), (State{{10, "second"}}));

  fs::remove_all(folder);
  EXPECT_TRUE(save_checkpoint(first, 40, "first"));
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
  add_manifest(files, {{"format_version", kFormatVersion + 1}});
  files.commit();
  EXPECT_TRUE(is_refused([&] { inspect_folder(root.path()); }, {"version 3", "upgrade"}));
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
