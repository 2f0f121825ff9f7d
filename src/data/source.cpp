#include "data/source.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "data/files/compression.h"
#include "data/files/layout.h"
#include "data/files/zip_archive.h"
#include "platform/glob.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// The file itself, or else those that it matches as a pattern.
std::vector<fs::path> local_files(const fs::path& path, const fs::path& planned = {}) {
  return path_exists(path) ? std::vector{path} : expand_glob(path, planned);
}

/// A mistyped local path should not be sent to the Hub.
bool looks_local(const fs::path& path) {
  return !is_hub_name(path.native()) || kind_by_name(path) || is_folder(*path.begin());
}

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path way = path.lexically_relative(folder);
  return !way.empty() && *way.begin() != "..";
}

/// A model, an adapter or a checkpoint has JSON files too, and one may well be saved beside the data.
bool is_of_a_model(const fs::path& file) {
  constexpr std::string_view kNames[] = {"adapter_config.json",     "base_config.json", "config.json",
                                         "generation_config.json",  "manifest.json",    "model.safetensors.index.json",
                                         "special_tokens_map.json", "tokenizer.json",   "tokenizer_config.json",
                                         "trainer_state.json"};
  return std::ranges::count(kNames, file.filename().native()) > 0 && path_exists(file.parent_path() / "tokenizer.json");
}

/// `planned` is as in files_below.
std::vector<fs::path> files_named_by(const DatasetOptions& dataset, const fs::path& planned) {
  std::vector<fs::path> files;
  if (!is_folder(dataset.path)) {
    files = local_files(dataset.path, planned);
  } else if (dataset.data_files.empty()) {
    for (const std::string& name : files_below(dataset.path, kDeepestListing, planned))
      files.push_back(dataset.path / name);
  }
  for (const std::string& pattern : dataset.data_files) {
    std::vector<fs::path> named = local_files(dataset.path / pattern, planned);
    if (named.empty()) named = local_files(pattern, planned);
    files.insert(files.end(), named.begin(), named.end());
  }
  return files;
}

bool is_archive(const std::string& name) { return kind_by_name(name) == FileKind::Archive; }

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
      pass_over(repository_.files, dataset.path);
      name_local_files(dataset.path);
    } else if (path_exists(dataset.path) || looks_local(dataset.path)) {
      name_path_itself();
    } else {
      open_on_hub(settings);
    }
    if (!hub_ && !dataset.revision.empty()) {
      notify(fmt::format("{}: the data is on this machine, so `revision` has no effect", dataset.source));
    }
    if (!has_subsets() && !dataset.names.empty()) {
      notify(fmt::format("{}: the files are named, so `name` has no effect", dataset.source));
    }
  }

  /// Those of a workbook are its sheets.
  bool has_subsets() const {
    return std::ranges::all_of(named_,
                               [](const std::string& name) { return kind_by_name(name) == FileKind::Workbook; });
  }

  DataPart open(const std::string& subset, const SplitPart& split) {
    FileNames names =
        named_.empty() ? choose_files(repository_, dataset_, subset, split.name, notify_) : named_in(split.name);
    drop_repeats(names);
    note_compressed_copies(names);
    std::vector<fs::path> paths;
    if (hub_) paths = hub_->fetch(names);
    DataPart part{.split = split, .passes_over_files = passes_over_files_};
    for (size_t i = 0; i < names.size(); ++i) {
      const fs::path shown = hub_ || named_.empty() ? dataset_.path / names[i] : fs::path(names[i]);
      DataFile file = describe(shown);
      file.path = hub_ ? paths[i] : shown;
      if (!named_.empty()) file.sheet = subset;
      if (std::error_code ignored; fs::is_fifo(file.path, ignored)) file.held = file.content();
      if (is_archive(names[i])) {
        unpack(file, split.name, part.files);
      } else {
        part.files.push_back(std::move(file));
      }
    }
    return part;
  }

 private:
  DataFile describe(const std::string& name) const {
    return {.name = name,
            .kind = kind_.value_or(kind_by_name(name).value_or(FileKind::Json)),
            .is_kind_given = kind_.has_value(),
            .encoding = dataset_.encoding};
  }

  /// An archive is read as a folder is.
  void unpack(const DataFile& file, const std::string& split, std::vector<DataFile>& files) const {
    const Bytes content = file.content();
    ZipArchive archive(content, file.name);
    const FileNames all = archive.members();
    const bool is_one_split = split.empty() || split == "train" || !files_named_after({file.name}, split).empty();
    const FileNames members =
        all.size() == 1 && is_one_split
            ? all
            : choose_files({.files = all}, dataset_, "",
                           is_one_split && files_named_after(all, split).empty() ? "" : split, notify_);
    std::vector<size_t> ends;
    const Bytes joined = expand(file.name, content.view().size(), content, [&](OutputFile& out) {
      for (const std::string& member : members)
        ends.push_back((ends.empty() ? 0 : ends.back()) + archive.extract(member, out));
    });
    for (size_t i = 0, begin = 0; i < members.size(); begin = ends[i++])
      files.emplace_back(describe(file.name + '/' + members[i])).held = joined.part(begin, ends[i] - begin);
  }

  /// Takes out of what a pattern or a folder has brought in the files that are not this data set's.
  void pass_over(FileNames& files, const fs::path& folder) {
    FileNames kept = files;
    std::erase_if(kept, [&](const std::string& file) { return is_of_a_model(folder / file); });
    std::vector<fs::path> places;
    for (const std::string& file : kept) places.push_back(real_path(folder / file));
    std::set<fs::path> others;
    for (const fs::path& path : dataset_.passed_over) {
      const fs::path other = real_path(path);
      const auto is_inside = [&](const fs::path& place) { return lies_in(place, other); };
      if (!is_folder(other) || !std::ranges::all_of(places, is_inside))
        others.insert(other);  // Unless it holds the data.
    }
    files.clear();
    FileNames evaluated;
    for (size_t i = 0; i < kept.size(); ++i) {
      fs::path place = places[i];
      if (others.contains(place)) evaluated.push_back(kept[i]);
      while (place.has_relative_path() && !others.contains(place)) place = place.parent_path();
      if (!others.contains(place)) files.push_back(kept[i]);
    }
    if (files.empty()) files = kept;  // The run's own check then says that it would evaluate on its training data.
    if (evaluated.empty() || files.size() == kept.size()) return;
    passes_over_files_ = true;
    notify_(fmt::format("{}: not trained on, being in `test_datasets`: {}", dataset_.source, listed(evaluated)));
  }

  /// Adds the file, or those that a pattern matches.
  void name_files(const fs::path& pattern, const std::vector<fs::path>& found) {
    FileNames files(found.begin(), found.end());
    if (path_exists(pattern)) {
      named_outright_.insert(files.begin(), files.end());
    } else {
      pass_over(files, "");
    }
    named_.insert(named_.end(), files.begin(), files.end());
    if (files.empty()) refuse("{}: {} matches only a model's files; correct it", dataset_.source, pattern.string());
  }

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
      name_files(path_exists(pattern) ? fs::path(pattern) : folder / pattern, files);
    }
  }

  void name_path_itself() {
    const std::vector<fs::path> files = local_files(dataset_.path);
    if (files.empty()) {
      refuse("{}: there is no file or folder {}; {}", dataset_.source, dataset_.path.string(),
             dataset_.path.native().find("://") == std::string::npos ? "correct the path"
                                                                     : "download it, or give its name on the Hub");
    }
    for (const std::string& name : dataset_.data_files) {  // Axolotl's manual gives one file as both.
      const fs::path path = real_path(dataset_.path);
      if (real_path(name) == path || real_path(dataset_.path.parent_path() / name) == path) continue;
      refuse("{}: `path` names a file, and `data_files` another; keep one of them", dataset_.source);
    }
    name_files(dataset_.path, files);
  }

  void open_on_hub(const HubSettings& settings) {
    try {
      hub_.emplace(dataset_.path, dataset_.revision, settings);
    } catch (const InputError& error) {
      refuse_at(dataset_.source, error);
    }
    repository_ = {.files = hub_->files(), .card = hub_->card()};
    named_ = match_files(repository_.files, dataset_.data_files, dataset_);
    named_outright_.insert(dataset_.data_files.begin(), dataset_.data_files.end());
  }

  /// As in a folder, a pattern does not bring `test.jsonl` into the training data, nor the reverse.
  FileNames without_other_uses() {
    FileNames strays = files_of_another_use(named_, !dataset_.is_for_evaluation);
    std::erase_if(strays, [&](const std::string& file) { return named_outright_.contains(file); });
    if (strays.empty()) return named_;
    passes_over_files_ = true;
    notify_(fmt::format("{}: not read, being named as {} data: {}; to read such a file, name it in `data_files`",
                        dataset_.source, dataset_.is_for_evaluation ? "training" : "evaluation", listed(strays)));
    FileNames files = named_;
    std::erase_if(files, [left_out = std::set(strays.begin(), strays.end())](const auto& file) {
      return left_out.contains(file);
    });
    return files;
  }

  /// Files that the config names are all `train`.
  FileNames named_in(const std::string& split) {
    if (split.empty() || split == "train") return without_other_uses();
    if (FileNames files = files_named_after(named_, split); !files.empty()) return files;
    if (std::ranges::all_of(named_, is_archive)) return named_;
    refuse("{}: no file of {} is named after the split `{}`; write `split: train` to read all that are given",
           dataset_.source, dataset_.path.string(), split);
  }

  const DatasetOptions& dataset_;
  const Notify& notify_;
  std::optional<FileKind> kind_;
  std::optional<HubDataset> hub_;
  Repository repository_;
  FileNames named_;                       ///< If the config names the files: local paths, or paths on the Hub.
  std::set<std::string> named_outright_;  ///< Those of them that are not just matched by a pattern.
  bool passes_over_files_ = false;
};

}  // namespace

std::vector<DataPart> find_data(const DatasetOptions& dataset, const HubSettings& hub, const Notify& notify) {
  const std::vector<SplitPart> splits = parse_split(dataset);
  Source source(dataset, hub, notify);
  std::vector<DataPart> parts;
  for (const std::string& subset : source.has_subsets() && !dataset.names.empty() ? dataset.names : FileNames{""}) {
    for (const SplitPart& split : splits) parts.push_back(source.open(subset, split));
  }
  return parts;
}

std::vector<fs::path> local_files_of(const DatasetOptions& dataset) { return files_named_by(dataset, {}); }

bool takes_in(const DatasetOptions& dataset, const fs::path& file) {
  const fs::path planned = real_path(file);
  if (!path_exists(dataset.path) && lies_in(planned, real_path(dataset.path))) return true;
  return std::ranges::any_of(files_named_by(dataset, planned), [&](const fs::path& named) {
    std::error_code ignored;
    return fs::equivalent(named, file, ignored) || real_path(named) == planned;
  });
}

std::vector<fs::path> named_files_of(const DatasetOptions& dataset) {
  const auto is_file = [](const fs::path& path) { return path_exists(path) && !is_folder(path); };
  if (is_file(dataset.path)) return {real_path(dataset.path)};
  std::vector<fs::path> files;
  for (const std::string& name : dataset.data_files) {
    const fs::path file = is_file(dataset.path / name) ? dataset.path / name : fs::path(name);
    if (is_file(file)) files.push_back(real_path(file));
  }
  return files;
}

}  // namespace burnish
