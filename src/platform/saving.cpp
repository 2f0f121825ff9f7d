#include "platform/saving.h"

#include <algorithm>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>
#include <vector>

#include "core/error.h"
#include "platform/cut_files.h"
#include "platform/descriptor.h"
#include "platform/files.h"
#include "platform/glob.h"
#include "platform/hash.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGathering = ".saving";
constexpr std::string_view kCommitted = ".saved";
constexpr std::string_view kDiscarded = ".discarded";
constexpr std::string_view kDropped = ".dropped";  ///< Among a set's files, an empty `a.dropped` says that `a` goes.
constexpr std::string_view kMoves = ".moves";  ///< Among a set's files, a line `aside/a` for each `a` that moves aside.

std::string drop_mark(std::string_view name) { return fmt::format("{}{}", name, kDropped); }

void check_plain(std::string_view name) {
  if (!stays_inside_folder(name) || fs::path(name).has_parent_path()) fail("`{}` is not a plain file name", name);
}

fs::path parent_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

bool is_written_in_place(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  return fs::exists(status) && !fs::is_regular_file(status);
}

fs::path new_draft_in(const fs::path& folder) {
  return folder / fmt::format("{}-{:08x}", kGathering, std::random_device()());
}

void write_and_sync(const fs::path& path, const WriteContent& content, FileSystem& files) {
  const auto file = files.create(path);
  content(*file);
  file->sync();
}

/// Tidies up after a failure. A second failure must not hide the first, and costs only litter.
bool try_to_remove(const fs::path& path, FileSystem& files) noexcept {
  try {
    files.remove(path);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

class DigestedFile final : public OutputFile {
 public:
  explicit DigestedFile(OutputFile& file) : file_(file) {}

  void write(std::string_view bytes) override {
    file_.write(bytes);
    hasher_.add(bytes);
    size_ += std::ssize(bytes);
  }
  void sync() override { file_.sync(); }
  FileDigest digest(std::string_view name) const { return {std::string(name), size_, hasher_.digest()}; }

 private:
  OutputFile& file_;
  Hasher hasher_;
  int64_t size_ = 0;
};

/// The list goes before any new file arrives, so that running this again cannot move a new one.
void make_moves(const fs::path& folder, FileSystem& files) {
  const fs::path list = folder / kCommitted / kMoves;
  if (!path_exists(list)) return;
  std::istringstream lines(read_file(list));
  for (std::string line; std::getline(lines, line) && stays_inside_folder(line);) {
    const fs::path to = folder / line;
    make_folders(to.parent_path(), files);
    if (is_taken(folder / to.filename())) files.rename(folder / to.filename(), to);
    files.sync_folder(to.parent_path());
  }
  files.sync_folder(folder);
  files.remove(list);
  files.sync_folder(folder / kCommitted);
}

/// Moves a committed set into its folder. It can be interrupted anywhere and run again.
void install_committed(const fs::path& folder, FileSystem& files) {
  const fs::path committed = folder / kCommitted;
  if (!path_exists(committed)) return;
  files.sync_folder(folder);  // The commit must be on the disk before any old file goes.
  make_moves(folder, files);
  const std::vector<fs::path> names = names_in_folder(committed);
  for (const fs::path& name : names) files.remove(folder / (name.extension() == kDropped ? name.stem() : name));
  files.sync_folder(folder);
  for (const fs::path& name : names) {
    if (name.extension() != kDropped) files.rename(committed / name, folder / name);
  }
  files.sync_folder(folder);
  files.remove(committed);
}

}  // namespace

bool is_taken(const fs::path& path) {
  std::error_code missing;
  return fs::exists(fs::symlink_status(path, missing));
}

void make_folders(const fs::path& folder, FileSystem& files) {
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) return;
  const fs::path parent = parent_of(folder);
  if (parent != folder) make_folders(parent, files);
  files.make_folder(folder);
  files.sync_folder(parent);
}

fs::path file_behind(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_symlink(path, ignored) || !fs::is_regular_file(path, ignored)) return path;
  const fs::path folder = fs::canonical(parent_of(path));
  if (folder == "/dev" || folder.native().starts_with("/proc/")) return path;
  return file_behind(folder / fs::read_symlink(path));
}

void save_file(const fs::path& given, const WriteContent& content, FileSystem& files) {
  const fs::path path = file_behind(given);
  if (is_written_in_place(path)) {
    write_and_sync(path, content, files);
    return;
  }
  const fs::path folder = parent_of(path);
  make_folders(folder, files);
  const fs::path draft = new_draft_in(folder);
  try {
    write_and_sync(draft, content, files);
    refuse_cut_files();
    files.rename(draft, path);
  } catch (...) {
    try_to_remove(draft, files);
    throw;
  }
  files.sync_folder(folder);
}

void save_file(const fs::path& path, std::string_view content, FileSystem& files) {
  save_file(path, [content](OutputFile& file) { file.write(content); }, files);
}

void check_can_save(const fs::path& given, FileSystem& files) {
  const fs::path path = file_behind(given);
  if (std::error_code ignored; fs::is_directory(path, ignored)) refuse("{}: is a folder; name a file", given.string());
  if (is_written_in_place(path)) return;
  make_folders(parent_of(path), files);
  const fs::path draft = new_draft_in(parent_of(path));
  files.create(draft);
  files.remove(draft);
}

FileSet::FileSet(fs::path folder, FileSystem& files) : folder_(std::move(folder)), files_(files) {
  make_folders(folder_, files_);
  install_committed(folder_, files_);
  files_.remove(folder_ / kGathering);
  files_.make_folder(folder_ / kGathering);
}

FileSet::~FileSet() {
  unsynced_.clear();
  if (path_exists(folder_ / kGathering)) try_to_remove(folder_ / kGathering, files_);
}

void FileSet::add(std::string_view name, const WriteContent& content) {
  check_plain(name);
  DigestedFile digested(*unsynced_.emplace_back(files_.create(folder_ / kGathering / name)));
  content(digested);
  digests_.push_back(digested.digest(name));
}

void FileSet::add(std::string_view name, std::string_view content) {
  add(name, [content](OutputFile& file) { file.write(content); });
}

void FileSet::drop(std::string_view name) {
  check_plain(name);
  dropped_.emplace_back(name);
}

void FileSet::move_aside(std::string_view name, std::string_view aside) {
  drop(name);
  check_plain(aside);
  moves_.emplace(name, aside);
}

void FileSet::sync_files() {
  refuse_cut_files();
  for (const auto& file : std::exchange(unsynced_, {})) file->sync();
  files_.sync_folder(folder_ / kGathering);
}

void FileSet::commit() {
  for (const std::string& name : dropped_) {
    if (std::ranges::count(digests_, name, &FileDigest::name) == 0)
      files_.create(folder_ / kGathering / drop_mark(name))->sync();
  }
  if (!moves_.empty()) {
    std::string lines;
    for (const auto& [name, aside] : moves_) lines += fmt::format("{}/{}\n", aside, name);
    unsynced_.emplace_back(files_.create(folder_ / kGathering / kMoves))->write(lines);
  }
  sync_files();
  files_.rename(folder_ / kGathering, folder_ / kCommitted);
  install_committed(folder_, files_);
}

void FileSet::commit_as(std::string_view name) {
  sync_files();
  files_.rename(folder_ / kGathering, folder_ / name);
  files_.sync_folder(folder_);
}

void discard_folder(const fs::path& folder, FileSystem& files) {
  if (!path_exists(folder)) return;
  const fs::path bin = parent_of(folder) / kDiscarded;
  files.remove(bin);
  files.rename(folder, bin);
  files.sync_folder(parent_of(folder));
  files.remove(bin);
}

std::vector<fs::path> names_in_folder(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) fail_to_change(folder, "listed", error.value());
  std::ranges::sort(names);
  return names;
}

fs::path saved_file(const fs::path& folder, std::string_view name) {
  const fs::path waiting = folder / kCommitted / name;
  return path_exists(waiting) || path_exists(folder / kCommitted / drop_mark(name)) ? waiting : folder / name;
}

void prepare_output_folder(const fs::path& folder, FileSystem& files) {
  constexpr std::string_view kTrial = ".trial";
  if (folder.empty()) refuse("the output folder's name is empty; give a path");
  try {
    FileSet trial(folder, files);
    trial.add(kTrial, "Can this folder be written?\n");
    trial.commit();
    files.remove(folder / kTrial);
    files.remove(folder / kDiscarded);
    for (const std::string name : names_in_folder(folder)) {
      if (matches_glob(kDrafts, name)) files.remove(folder / name);
    }
  } catch (const Error& error) {
    refuse("{}: cannot be the output folder, because {}", folder.string(), error.what());
  }
}

}  // namespace burnish
