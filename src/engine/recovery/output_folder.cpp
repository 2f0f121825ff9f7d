#include "engine/recovery/output_folder.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/recovery/inspection.h"
#include "io/files.h"
#include "io/safetensors.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPreviousRun = "previous-run";

}  // namespace

bool output_folder_may_remove(const fs::path& output_dir, const fs::path& folder) {
  const fs::path named = with_parent(folder);
  std::error_code missing;
  return checkpoint_step(named) && (fs::equivalent(named.parent_path(), output_dir, missing) ||
                                    fs::equivalent(named.parent_path(), output_dir / kPreviousRun, missing));
}

OutputFolder::OutputFolder(fs::path path, int64_t limit, Notify notify, FileSystem& files)
    : path_(std::move(path)), limit_(limit), notify_(std::move(notify)), files_(files) {}

void OutputFolder::lock() { lock_ = std::make_unique<FolderLock>(path_, notify_); }

void OutputFolder::keep_lock() {
  if (!lock_ || lock_->is_held()) return;
  auto lock = std::make_unique<FolderLock>(path_, notify_);
  const auto is_anothers = [this](const Json& run) { return !run.is_null() && run != run_; };
  const Json finished_run = run_of(path_);
  if ((is_anothers(finished_run) && finished_run != finished_run_) ||
      std::ranges::any_of(list_checkpoints(path_), [&](const auto& one) { return is_anothers(run_of(one.path)); })) {
    fail("{}: was moved or removed during this run, and holds another run's files", path_.string());
  }
  lock_ = std::move(lock);
  notify_(fmt::format("{} was moved or removed during this run, which goes on writing to that path", path_.string()));
}

void OutputFolder::claim(const Json& run, const fs::path& resumed) {
  run_ = run;
  finished_run_ = run_of(path_);
  const std::vector<CheckpointFolder> checkpoints = list_checkpoints(path_);
  const auto all_belong_to = [&](const Json& owner) {
    return !owner.is_null() &&
           std::ranges::all_of(checkpoints, [&](const auto& one) { return run_of(one.path) == owner; });
  };
  std::error_code missing;
  const bool goes_on =
      !resumed.empty() && (fs::equivalent(resumed.parent_path(), path_, missing) || all_belong_to(run));
  const bool must_move = !goes_on && !checkpoints.empty();
  if (must_move && !all_belong_to(finished_run_)) {
    refuse(
        "{}: holds checkpoints up to {}, which this run would mix with its own; to go on from them, add "
        "`auto_resume_from_checkpoints: true`; to start afresh, remove them or change `output_dir`",
        path_.string(), checkpoints.back().path.filename().string());
  }
  const auto has = [this](std::string_view name) { return path_exists(path_ / name); };
  const bool has_model = has(kWeightsFile) || has(kWeightsIndexFile);
  if (goes_on && finished_run_ == run) {
    notify_(
        fmt::format("this run has finished before; its result in {} is written again when it ends", path_.string()));
  } else if (const Json* settings = run.find("settings");
             finished_run_.is_null() && !has(kAdapterFile) && has_model &&
             (settings == nullptr || settings->find("adapter") == nullptr)) {
    notify_(
        fmt::format("{} holds a whole model, which stays beside this run's adapter; its tokenizer files are replaced",
                    path_.string()));
  } else if (has(kAdapterFile) || has_model) {
    notify_(fmt::format(
        "{} holds a finished run, which this one replaces when it ends; to keep it, stop now and change `output_dir`",
        path_.string()));
  }
  if (goes_on && !checkpoints.empty() && checkpoints.back().step > checkpoint_step(resumed)) {
    notify_(fmt::format("{} holds later checkpoints, up to {}; the run replaces or prunes them as it passes them",
                        path_.string(), checkpoint_name(checkpoints.back().step)));
  }
  if (!must_move) return;
  const fs::path aside = path_ / kPreviousRun;
  if (!resumed.empty() && fs::equivalent(resumed.parent_path(), aside, missing)) {
    refuse("{}: would make way for the finished run's checkpoints; move it, or change `output_dir`", resumed.string());
  }
  notify_(fmt::format("the finished run's checkpoints move to {}{}", aside.string(),
                      path_exists(aside) ? ", in place of those of the run before it" : ""));
  discard_folder(aside, files_);
  make_folders(aside, files_);
  for (const CheckpointFolder& one : checkpoints) files_.rename(one.path, aside / one.path.filename());
  files_.sync_folder(aside);
  files_.sync_folder(path_);
}

int64_t OutputFolder::bytes_needed(const Demand& demand) const {
  int64_t added = demand.checkpoints + (demand.keeps_best ? 2 : 0);
  if (limit_ > 0) {
    const int64_t most_at_once = limit_ + (demand.keeps_best ? 2 : 1);
    const int64_t present = demand.starts_afresh ? 0 : std::ssize(list_checkpoints(path_));
    added = std::min(added, std::max<int64_t>(most_at_once - present, 1));
  }
  return added * demand.checkpoint_bytes + demand.final_bytes;
}

bool OutputFolder::save_checkpoint(int64_t step, int64_t best_step, const AddFiles& add_files) {
  const fs::path folder = path_ / checkpoint_name(step);
  try {
    keep_lock();
    // A checkpoint of this run with the same number may be the only one, so it stays until its successor is whole.
    const bool replaces = !run_of(folder).is_null();
    FileSet set(replaces ? folder : path_, files_);
    add_files(set);
    if (replaces) {
      set.commit();
    } else {
      discard_folder(folder, files_);
      set.commit_as(checkpoint_name(step));
    }
  } catch (const Error& error) {
    notify_(fmt::format("{} could not be saved, and earlier checkpoints are kept: {}", folder.string(), error.what()));
    return false;
  }
  try {
    if (limit_ > 0) prune(step, best_step);
  } catch (const Error& error) {
    notify_(fmt::format("an old checkpoint could not be removed: {}", error.what()));
  }
  return true;
}

/// Later checkpoints do not count: they may be the damaged ones that the run passed over when it resumed.
void OutputFolder::prune(int64_t step, int64_t best_step) {
  std::vector<CheckpointFolder> checkpoints = list_checkpoints(path_);
  std::erase_if(checkpoints, [step](const CheckpointFolder& one) { return one.step > step; });
  for (int64_t i = 0; i < std::ssize(checkpoints) - limit_; ++i) {
    if (checkpoints[i].step != best_step) discard_folder(checkpoints[i].path, files_);
  }
}

}  // namespace burnish
