#include "results/making_way.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "platform/files.h"
#include "report/html_page.h"
#include "report/model_card.h"
#include "report/tracker.h"
#include "results/inspection.h"
#include "text/tokenizer_files.h"
#include "weights/model_files.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

bool has_tensors(std::string_view name) { return is_weights_file(name) || name == kAdapterFile; }

/// Whether a program that loads the folder's model would read this, whichever trainer wrote it.
bool belongs_to_model(std::string_view name) {
  constexpr std::string_view kOthers[] = {"config.json", kGenerationConfigFile, kAdapterConfigFile, "adapter_model.bin",
                                          kNamedTemplatesFolder};
  const auto is_among = [name](const auto& names) { return std::ranges::count(names, name) > 0; };
  return has_tensors(name) || name.starts_with("pytorch_model") || is_among(kOthers) || is_among(kTokenizerFiles) ||
         is_among(kProcessorFiles);
}

const FileDigest* find_digest(std::span<const FileDigest> digests, std::string_view name) {
  const auto found = std::ranges::find(digests, name, &FileDigest::name);
  return found == digests.end() ? nullptr : &*found;
}

std::vector<FileDigest> last_save_in(const fs::path& folder) {
  return sound_manifest(folder).value_or(Manifest()).files;
}

bool is_written_by_burnish(const fs::path& path, bool (*is_burnishs)(std::string_view text)) {
  std::error_code missing;
  return fs::is_regular_file(fs::symlink_status(path, missing)) && is_burnishs(MappedFile(path).text());
}

/// `stem`, or if the folder has that already or it is one of `taken`, "stem-2", "stem-3" and so on.
std::string unused_name(const fs::path& folder, std::string_view stem,
                        std::initializer_list<std::string_view> taken = {}) {
  std::string name(stem);
  for (int number = 2; is_taken(folder / name) || std::ranges::count(taken, name) > 0; ++number)
    name = fmt::format("{}-{}", stem, number);
  return name;
}

}  // namespace

std::string reserved_name(const fs::path& folder) {
  if (!path_exists(folder / kUnfinishedFile)) return "";
  std::string name = read_file(folder / kUnfinishedFile);
  return name.starts_with(kPreviousRun) && name.find_first_of("/\n") == std::string::npos ? name : "";
}

std::string next_previous_run(const fs::path& folder, std::string_view taken) {
  return unused_name(folder, kPreviousRun, {reserved_name(folder), taken});
}

std::vector<std::string> exports_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const std::string_view name : {kMergedFolder, kGgufFolder}) {
    if (is_taken(folder / name)) names.emplace_back(name);
  }
  return names;
}

void keep_aside(FileSet& files, std::span<const std::string> names, const Notify& notify, std::string_view what) {
  if (names.empty()) return;
  const std::string aside = unused_name(files.folder(), "replaced");
  for (const std::string& name : names) files.move_aside(name, aside);
  notify(fmt::format("{} moves to {}: {}", what, (files.folder() / aside).string(), fmt::join(names, ", ")));
}

void retire_result(FileSet& files, std::string_view aside) {
  const fs::path& folder = files.folder();
  const std::vector<FileDigest> listed = last_save_in(folder);
  for (const std::string name : names_in_folder(folder)) {
    if (find_digest(listed, name) != nullptr || belongs_to_model(name) || name == kManifestFile || name == kStateFile ||
        name == kMergedFolder || name == kGgufFolder ||
        (name == report::kCardFile && is_written_by_burnish(folder / name, report::is_unedited_card)))
      files.move_aside(name, aside);
  }
}

void retire_checkpoints(FileSet& files, std::string_view aside) {
  for (const CheckpointFolder& one : list_checkpoints(files.folder()))
    files.move_aside(one.path.filename().string(), aside);
  if (is_written_by_burnish(files.folder() / report::kPageFile, report::is_html_page))
    files.move_aside(report::kPageFile, aside);
  if (report::holds_only_events(files.folder() / report::kEventsFolder)) files.move_aside(report::kEventsFolder, aside);
}

void replace_last_save(FileSet& files, const Notify& notify) {
  const fs::path& folder = files.folder();
  const std::vector<FileDigest> listed = last_save_in(folder);
  const bool has_model = holds_weights(folder);
  std::vector<std::string> users;
  for (const std::string name : names_in_folder(folder)) {
    const FileDigest* old = find_digest(listed, name);
    const FileDigest* fresh = find_digest(files.digests(), name);
    const bool is_in_the_way = old != nullptr || fresh != nullptr || (has_model && belongs_to_model(name));
    if (!is_in_the_way || files.moves_aside(name)) continue;
    const auto is = [&](const FileDigest* digest) {
      return digest != nullptr && matches_digest(folder / name, *digest);
    };
    if (is(old) || is(fresh) || (name == kManifestFile && !listed.empty())) {
      files.drop(name);
    } else {
      users.push_back(name);
    }
  }
  keep_aside(files, users, notify);
}

void make_way_for_save(FileSet& files, bool may_replace, const Notify& notify) {
  const fs::path& folder = files.folder();
  const bool is_of_run = !run_of(folder).is_null();
  const bool has_exports = !exports_in(folder).empty();
  const bool loses_nothing = !is_of_run && (repeats_last_save(files) || (may_replace && !has_exports));
  if (holds_weights(folder) && !loses_nothing) {
    const std::string aside = next_previous_run(folder);
    retire_result(files, aside);
    if (is_of_run && !has_unfinished_run(folder)) retire_checkpoints(files, aside);
    notify(fmt::format("the model that was in {} moves to {}{}", folder.string(), (folder / aside).string(),
                       has_exports ? fmt::format(", with {}", fmt::join(exports_in(folder), " and ")) : ""));
  }
  replace_last_save(files, notify);
}

bool repeats_last_save(const FileSet& files) {
  const std::vector<FileDigest> listed = last_save_in(files.folder());
  return std::ranges::all_of(files.digests(), [&](const FileDigest& file) {
    const FileDigest* old = find_digest(listed, file.name);
    return !has_tensors(file.name) || (old != nullptr && old->hash == file.hash);
  });
}

}  // namespace burnish
