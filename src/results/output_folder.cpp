#include "results/output_folder.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/error.h"
#include "io/json_field.h"
#include "platform/files.h"
#include "results/inspection.h"
#include "results/making_way.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// Whether a run with these extensions has passed through what is saved there, or will.
bool is_on_course(const fs::path& folder, const std::vector<int64_t>& extensions) {
  const std::vector<int64_t> its = extensions_of(folder);
  return std::ranges::mismatch(its, extensions).in1 == its.end();
}

}  // namespace

std::vector<std::string> failed_runs_in(const fs::path& folder) {
  std::vector<std::string> failed;
  for (const std::string name : names_in_folder(folder)) {
    if (name.starts_with(kFailedRunPrefix) && !run_of(folder / name).is_null()) failed.push_back(name);
  }
  return failed;
}

std::vector<int64_t> extensions_of(const fs::path& folder) {
  const std::optional<Manifest> manifest = sound_manifest(folder);
  if (!manifest) return {};
  std::vector<int64_t> extensions;
  for (const JsonField& steps :
       one_or_many(JsonField(manifest->content, (folder / kManifestFile).string())["extensions"]))
    extensions.push_back(steps.integer_in(1, INT64_MAX));
  return extensions;
}

std::string failed_run_name(int64_t step) { return fmt::format("{}{}", kFailedRunPrefix, step); }

bool output_folder_may_move(const fs::path& output_dir, const fs::path& folder) {
  const fs::path named = with_parent(folder);
  const std::string name = named.filename();
  return is_same_folder(named.parent_path(), output_dir) &&
         (checkpoint_step(named) || name == kMergedFolder || name.starts_with(kFailedRunPrefix));
}

OutputFolder::OutputFolder(fs::path path, int64_t limit, Notify notify, FileSystem& files)
    : path_(std::move(path)), kept_{.limit = limit}, notify_(std::move(notify)), files_(files) {}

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

bool OutputFolder::owns_checkpoints(const Json& run) const {
  return !run.is_null() &&
         std::ranges::all_of(list_checkpoints(path_), [&](const auto& one) { return run_of(one.path) == run; });
}

std::string OutputFolder::set_aside(FileSet& files, const std::vector<std::string>& failed) const {
  if (failed.empty()) return "";
  std::string aside = next_previous_run(path_);
  for (const std::string& name : failed) files.move_aside(name, aside);
  notify_(fmt::format("what the failed run has left moves to {}", (path_ / aside).string()));
  return aside;
}

void OutputFolder::claim(const Json& run, const fs::path& resumed, const std::vector<int64_t>& extensions) {
  FileSet files(path_, files_);
  run_ = run;
  finished_run_ = run_of(path_);
  aside_ = reserved_name(path_);
  std::vector<CheckpointFolder> checkpoints = list_checkpoints(path_);
  const bool goes_on = !resumed.empty() && (is_same_folder(resumed.parent_path(), path_) || owns_checkpoints(run));
  const bool has_ended = !has_unfinished_run(path_);
  const bool extends = goes_on && extensions_of(path_) != extensions;
  std::vector<std::string> strays;
  std::erase_if(checkpoints, [&](const CheckpointFolder& one) {
    const bool is_stray = goes_on && !is_on_course(one.path, extensions);
    if (is_stray) strays.push_back(one.path.filename());
    return is_stray;
  });
  if (goes_on && !checkpoints.empty() && checkpoints.back().step > checkpoint_step(resumed)) {
    notify_(fmt::format("{} holds later checkpoints, up to {}; the run replaces or prunes them as it passes them",
                        path_.string(), checkpoint_name(checkpoints.back().step)));
  }
  if (goes_on && has_ended && finished_run_ == run && !extends && strays.empty()) {
    notify_(
        fmt::format("this run has finished before; its result in {} is written again when it ends", path_.string()));
    return;
  }
  std::vector<std::string> failed = failed_runs_in(path_);
  std::erase_if(failed, [&](const std::string& name) { return is_same_folder(path_ / name, resumed); });
  const bool has_failed = !goes_on && !has_ended && std::ranges::any_of(failed, [this](const std::string& name) {
    return owns_checkpoints(run_of(path_ / name));
  });
  if (!goes_on && !has_failed && !checkpoints.empty() &&
      !(has_ended && owns_checkpoints(run_of(checkpoints.back().path)))) {
    refuse(
        "{}: holds checkpoints up to {}, which this run would mix with its own; to go on from them, add "
        "`auto_resume_from_checkpoints: true`; to start afresh, remove them or change `output_dir`",
        path_.string(), checkpoints.back().path.filename().string());
  }
  const std::string failures = set_aside(files, failed);
  if (has_failed) retire_checkpoints(files, failures);
  if (holds_weights(path_)) {
    if (aside_.empty()) aside_ = next_previous_run(path_, failures);
    if (!goes_on && has_ended) retire_checkpoints(files, aside_);
    const std::string aside = (path_ / aside_).string();
    notify_(extends ? fmt::format("the result in {} moves to {} when this run ends", path_.string(), aside)
                    : fmt::format("{} holds a finished run, which moves to {}: its checkpoints now, and the rest when "
                                  "this one ends",
                                  path_.string(), aside));
  }
  if (!strays.empty()) {
    std::string aside = has_ended && !aside_.empty() ? aside_ : failures;
    if (aside.empty()) aside = next_previous_run(path_, aside_);
    for (const std::string& name : strays) files.move_aside(name, aside);
    notify_(fmt::format("the checkpoints of another extension move to {}", (path_ / aside).string()));
  }
  files.add(kUnfinishedFile, aside_);
  files.commit();
}

int64_t OutputFolder::bytes_needed(const Demand& demand) const {
  int64_t added = demand.checkpoints + (demand.keeps_best ? 2 : 0);
  if (kept_.limit > 0) {
    const int64_t most_at_once = kept_.limit + (demand.keeps_best ? 2 : 1) + (kept_.earlier_end > 0 ? 1 : 0);
    const int64_t present = demand.starts_afresh ? 0 : std::ssize(list_checkpoints(path_));
    added = std::min(added, std::max<int64_t>(most_at_once - present, 1));
  }
  return added * demand.checkpoint_bytes + demand.final_bytes;
}

/// What has that name is a damaged checkpoint of Burnish's, or else is kept.
void OutputFolder::make_way_for_checkpoint(const fs::path& folder) {
  if (!is_taken(folder)) return;
  if (has_manifest(folder) || path_exists(folder / kOptimizerFile)) return discard_folder(folder, files_);
  FileSet files(path_, files_);
  keep_aside(files, std::vector<std::string>{folder.filename()}, notify_);
  files.commit();
}

OutputFolder::Outcome OutputFolder::not_saved(int64_t step, const std::exception& error) const {
  return {.notice = fmt::format("{} could not be saved, and earlier checkpoints are kept: {}",
                                (path_ / checkpoint_name(step)).string(), error.what())};
}

void OutputFolder::start_checkpoint(int64_t step, int64_t best_step, const AddFiles& add_files, bool in_background) {
  const fs::path folder = path_ / checkpoint_name(step);
  std::unique_ptr<FileSet> files;
  try {
    keep_lock();
    // A checkpoint of this run with the same number may be the only one, so it stays until its successor is whole.
    const bool replaces = !run_of(folder).is_null();
    if (!replaces) make_way_for_checkpoint(folder);
    files = std::make_unique<FileSet>(replaces ? folder : path_, files_);
    add_files(*files);
  } catch (const Error& error) {
    return notify_(not_saved(step, error).notice);
  }
  const auto complete = [this, step, best_step](std::unique_ptr<FileSet> set) -> Outcome {
    try {
      set->folder() == path_ ? set->commit_as(checkpoint_name(step)) : set->commit();
    } catch (const Error& error) {
      return not_saved(step, error);
    }
    try {
      prune_checkpoints(path_, kept_, step, best_step, files_);
    } catch (const Error& error) {
      return {.saved_step = step, .notice = fmt::format("an old checkpoint could not be removed: {}", error.what())};
    }
    return {.saved_step = step};
  };
  pending_ = std::async(in_background ? std::launch::async : std::launch::deferred, complete, std::move(files));
}

std::optional<int64_t> OutputFolder::finish_checkpoint(bool waits) {
  if (!pending_.valid() || (!waits && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout))
    return std::nullopt;
  const Outcome outcome = pending_.get();
  if (!outcome.notice.empty()) notify_(outcome.notice);
  return outcome.saved_step;
}

void OutputFolder::save_result(const AddFiles& add_files) {
  keep_lock();
  FileSet files(path_, files_);
  add_files(files);
  const std::vector<std::string> exports = exports_in(path_);
  if (holds_weights(path_) ? !(aside_.empty() && repeats_last_save(files)) : !exports.empty()) {
    const std::string aside = aside_.empty() ? next_previous_run(path_) : aside_;
    retire_result(files, aside);
    for (const std::string& name : exports) {
      notify_(fmt::format("{} was not made from this run's result, so it moves to {}", (path_ / name).string(),
                          (path_ / aside).string()));
    }
  }
  replace_last_save(files, notify_);
  files.drop(kUnfinishedFile);
  files.commit();
}

void OutputFolder::save_failed_run(int64_t step, const AddFiles& add_files) {
  keep_lock();
  FileSet files(path_ / failed_run_name(step), files_);
  add_files(files);
  replace_last_save(files, notify_);
  files.commit();
}

}  // namespace burnish
