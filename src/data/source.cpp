#include "data/source.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "data/files/layout.h"
#include "io/glob.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// The file itself, or else those that it matches as a pattern.
std::vector<fs::path> local_files(const fs::path& path) {
  return path_exists(path) ? std::vector{path} : expand_glob(path);
}

/// A mistyped local path should not be sent to the Hub.
bool looks_local(const fs::path& path) {
  return !is_hub_name(path.native()) || kind_by_name(path) || is_folder(*path.begin());
}

class Source {
 public:
  Source(const DatasetOptions& dataset, const HubSettings& settings, const Notify& notify)
      : dataset_(dataset), notify_(notify), kind_(dataset.kind) {
    const std::optional<FileKind> loader = kind_by_type(dataset.path.native());
    if (loader && !dataset.data_files.empty() && !is_folder(dataset.path)) {  // As in load_dataset("csv", ...).
      kind_ = kind_.value_or(*loader);
      name_local_files("");
    } else if (is_folder(dataset.path)) {
      if (dataset.data_files.empty()) repository_ = {.files = files_below(dataset.path), .card = dataset.card};
      name_local_files(dataset.path);
    } else if (path_exists(dataset.path) || looks_local(dataset.path)) {
      name_path_itself();
    } else {
      open_on_hub(settings);
    }
    if (!hub_ && !dataset.revision.empty()) {
      notify(fmt::format("{}: the data is on this machine, so `revision` has no effect", dataset.source));
    }
    if (!named_.empty() && !dataset.names.empty()) {
      notify(fmt::format("{}: the files are named, so `name` has no effect", dataset.source));
    }
  }

  bool has_subsets() const { return named_.empty(); }

  std::vector<DataFile> open(const std::string& subset, const std::string& split) const {
    FileNames names = named_.empty() ? choose_files(repository_, dataset_, subset, split, notify_) : named_in(split);
    drop_repeats(names);
    note_compressed_copies(names);
    std::vector<fs::path> paths;
    if (hub_) paths = hub_->fetch(names);
    std::vector<DataFile> files;
    for (const std::string& name : names) {
      const fs::path shown = hub_ || named_.empty() ? dataset_.path / name : fs::path(name);
      files.push_back({.name = shown,
                       .kind = kind_.value_or(kind_by_name(name).value_or(FileKind::Json)),
                       .content = Bytes::of_file(hub_ ? paths[files.size()] : shown)});
    }
    return files;
  }

 private:
  void drop_repeats(FileNames& names) const {
    std::set<fs::path> seen;
    FileNames repeats;
    for (const std::string& name : std::exchange(names, {})) {
      std::error_code ignored;
      const fs::path place = hub_ || named_.empty() ? fs::path(name) : fs::absolute(name, ignored);
      (seen.insert(place.lexically_normal()).second ? names : repeats).push_back(name);
    }
    if (repeats.empty()) return;
    notify_(fmt::format("{}: named more than once, but read once: {}", dataset_.source, listed(repeats)));
  }

  void note_compressed_copies(const FileNames& names) const {
    std::set<std::string> seen;
    FileNames copied;
    for (const std::string& name : names) {
      if (!seen.insert(without_compression(name)).second) copied.push_back(without_compression(name));
    }
    if (copied.empty()) return;
    notify_(fmt::format("{}: read together with a compressed file of the same name: {}; if that is a copy, remove it",
                        dataset_.source, listed(copied)));
  }

  void name_local_files(const fs::path& folder) {
    for (const std::string& pattern : dataset_.data_files) {
      std::vector<fs::path> files = local_files(folder / pattern);
      if (files.empty()) {
        files = local_files(pattern);
        if (!files.empty()) {
          notify_(fmt::format("{}: there is no {}, so {} is read from the working folder", dataset_.source,
                              (folder / pattern).string(), pattern));
        }
      }
      if (files.empty()) {
        refuse("{}: there is no file {}; correct `data_files`", dataset_.source, (folder / pattern).string());
      }
      named_.insert(named_.end(), files.begin(), files.end());
    }
  }

  void name_path_itself() {
    const std::vector<fs::path> files = local_files(dataset_.path);
    if (files.empty()) {
      refuse("{}: there is no file or folder {}; {}", dataset_.source, dataset_.path.string(),
             dataset_.path.native().find("://") == std::string::npos ? "correct the path"
                                                                     : "download it, or give its name on the Hub");
    }
    if (!dataset_.data_files.empty()) {
      refuse("{}: `path` names a file, and so does `data_files`; keep one of them", dataset_.source);
    }
    named_.assign(files.begin(), files.end());
  }

  void open_on_hub(const HubSettings& settings) {
    try {
      hub_.emplace(dataset_.path, dataset_.revision, settings);
    } catch (const InputError& error) {
      refuse("{}: {}", dataset_.source, error.what());
    }
    repository_ = {.files = hub_->files(), .card = hub_->card()};
    named_ = match_files(repository_.files, dataset_.data_files, dataset_);
  }

  /// Files that the config names are all `train`.
  FileNames named_in(const std::string& split) const {
    if (split.empty() || split == "train") {
      if (has_wildcard(dataset_.path.native()) || std::ranges::any_of(dataset_.data_files, has_wildcard))
        note_mixed_uses(named_, !dataset_.is_for_evaluation, dataset_, notify_);
      return named_;
    }
    if (FileNames files = files_named_after(named_, split); !files.empty()) return files;
    refuse("{}: no file of {} is named after the split `{}`; write `split: train` to read all that are given",
           dataset_.source, dataset_.path.string(), split);
  }

  const DatasetOptions& dataset_;
  const Notify& notify_;
  std::optional<FileKind> kind_;
  std::optional<HubDataset> hub_;
  Repository repository_;
  FileNames named_;  ///< If the config names the files: local paths, or paths in the Hub's repository.
};

}  // namespace

std::vector<DataPart> find_data(const DatasetOptions& dataset, const HubSettings& hub, const Notify& notify) {
  const std::vector<SplitPart> splits = parse_split(dataset);
  const Source source(dataset, hub, notify);
  std::vector<DataPart> parts;
  for (const std::string& subset : source.has_subsets() && !dataset.names.empty() ? dataset.names : FileNames{""}) {
    for (const SplitPart& split : splits) parts.push_back({.split = split, .files = source.open(subset, split.name)});
  }
  return parts;
}

std::vector<fs::path> local_files_of(const DatasetOptions& dataset) {
  std::vector<fs::path> files;
  if (!is_folder(dataset.path)) {
    files = local_files(dataset.path);
  } else if (dataset.data_files.empty()) {
    for (const std::string& name : files_below(dataset.path)) files.push_back(dataset.path / name);
  }
  for (const std::string& pattern : dataset.data_files) {
    std::vector<fs::path> named = local_files(dataset.path / pattern);
    if (named.empty()) named = local_files(pattern);
    files.insert(files.end(), named.begin(), named.end());
  }
  return files;
}

}  // namespace burnish
