// Files that the config names are all `train`, and another `split` takes those that are named after it. In
// `test_datasets`, the default split is the first there is of `test`, `validation` and `train`.
//
// Otherwise README.md's `configs` say which files make a split, and each of their patterns must match a file. Without
// them a subset is a subfolder, and the first of these rules that fits any file decides:
//
//   1. data/<split>-00000-of-00003.parquet, or beside dataset_dict.json, a folder for each split.
//   2. A word in a folder's name: `train`; `validation`, `valid`, `val` or `dev`; `test` or `eval`.
//   3. Such a word in the file's name.
//
// A card and rule 1 give exact names. Under rules 2 and 3, `val` also finds validation.jsonl, and any other name must
// be a file's folder or whole words of its name. If no file is named for `train`, it is those of no split.
//
// Files are read once each, in name order. Of several formats only `ds_type` or else the commonest is read, and
// workbooks, archives, .txt and .md only if there is nothing else. These are skipped without a notice: hidden files, a
// README or LICENSE, config.json, the metadata and cache-*.arrow files of `save_to_disk`, `output_dir`, the files of a
// saved model, and what a card does not name.
#include "data/files/layout.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "core/error.h"
#include "data/files/letter_case.h"
#include "io/json_field.h"
#include "platform/glob.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

struct Layout {
  std::map<std::string, FileNames> splits;       ///< Files of no split are under "".
  bool is_guessed = false;                       ///< From words that may mean something else.
  FileNames other_formats;                       ///< In no split.
  std::map<std::string, std::string> unmatched;  ///< For a split, a pattern of the card that matches no file.
};

constexpr std::string_view kNotData[] = {"config.json", "dataset_dict.json", "dataset_info.json", "dataset_infos.json",
                                         "state.json"};

/// Whether a file of the repository is hidden, describes the data, or is a working file of `save_to_disk`.
bool is_not_data(const std::string& file, const FileNames& all) {
  const std::string rooted = "/" + file;
  if (rooted.find("/.") != std::string::npos || rooted.find("/__") != std::string::npos) return true;
  if (rooted.find("/~$") != std::string::npos) return true;  // Excel's lock on a workbook that is open.
  const fs::path path(file);
  if (std::ranges::count(kNotData, path.filename().native()) > 0) return true;
  if (matches_glob("**/cache-*.arrow", file))
    return std::ranges::binary_search(all, (path.parent_path() / "state.json").native());
  const std::string stem = lower_case(path.stem().native());
  const std::optional<FileKind> kind = kind_by_name(file);
  return (stem == "readme" || stem == "license" || stem == "licence") &&
         (!kind || kind == FileKind::Document || (kind == FileKind::Text && !path.has_parent_path()));
}

/// Moves the files that are not to be kept to the end of `others`.
void keep_only(FileNames& files, const std::function<bool(const std::string&)>& is_kept, FileNames& others) {
  std::ranges::remove_copy_if(files, std::back_inserter(others), is_kept);
  std::erase_if(files, std::not_fn(is_kept));
}

/// "data/train_sft-00000-of-00003.parquet".
std::string split_by_shard(const std::string& file) {
  constexpr std::string_view kFolder = "data/";
  constexpr std::string_view kFirstNumber = "-00000";
  if (!matches_glob("data/?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*", file)) return "";
  return file.substr(kFolder.size(), file.rfind("-of-") - kFirstNumber.size() - kFolder.size());
}

/// "train_sft/data-00000-of-00001.arrow", beside dataset_dict.json.
std::string split_by_top_folder(const std::string& file) {
  const size_t slash = file.find('/');
  return slash == std::string::npos ? "" : file.substr(0, slash);
}

std::string split_by_folder(const std::string& file) { return split_by_words(fs::path(file).parent_path().native()); }
std::string split_by_file(const std::string& file) { return split_by_words(fs::path(file).filename().native()); }

/// By the first rule that names any file's split. The other files make `train` if nothing else does.
Layout sort_into_splits(const FileNames& files, const std::string& folder, bool is_saved_dictionary) {
  Layout layout;
  auto& splits = layout.splits;
  const auto exact_rule = is_saved_dictionary ? split_by_top_folder : split_by_shard;
  for (const auto rule : {exact_rule, split_by_folder, split_by_file}) {
    splits.clear();
    for (const std::string& file : files) splits[rule(file.substr(folder.size()))].push_back(file);
    layout.is_guessed = rule != exact_rule;
    if (splits.size() > splits.count("")) break;
  }
  if (splits.contains("") && !splits.contains("train")) splits["train"] = std::move(splits.extract("").mapped());
  return layout;
}

FileNames texts_of(const JsonField& field) {
  if (field.is<std::string>()) return {field.string()};
  FileNames texts;
  for (const JsonField& item : field.items()) texts.push_back(item.string());
  return texts;
}

class SplitFinder {
 public:
  SplitFinder(const Repository& repository, const DatasetOptions& dataset, const Notify& notify)
      : dataset_(dataset),
        notify_(notify),
        card_(repository.card, (dataset.path / "README.md").string()),
        all_files_(repository.files) {
    std::ranges::remove_copy_if(all_files_, std::back_inserter(files_),
                                [&](const std::string& file) { return is_not_data(file, all_files_); });
  }

  FileNames choose(const std::string& subset, const std::string& split) const {
    Layout layout = splits_of(subset);
    const bool has_test = dataset_.is_for_evaluation && layout.splits.contains("test");
    const bool has_validation = dataset_.is_for_evaluation && layout.splits.contains("validation");
    const std::string name = !split.empty() ? split : has_test ? "test" : has_validation ? "validation" : "train";
    FileNames files = files_of(layout, name);
    note_other_splits(layout, name, files);
    keep_one_kind(files, layout.other_formats);
    if (!layout.other_formats.empty()) {
      std::ranges::sort(layout.other_formats);
      notify_(
          fmt::format("{}: not read, being of another format than the rest: {}; to choose the files, set `data_files`",
                      dataset_.source, listed(layout.other_formats)));
    }
    const std::string use = split_for_word(name);
    const FileNames strays =
        layout.is_guessed && !use.empty() ? files_of_another_use(files, use == "train") : FileNames{};
    if (!strays.empty()) {
      notify_(fmt::format("{}: read with the rest, though named as {} data: {}; to choose the files, set `data_files`",
                          dataset_.source, use == "train" ? "evaluation" : "training", listed(strays)));
    }
    return files;
  }

 private:
  FileNames files_of(const Layout& layout, const std::string& split) const {
    if (layout.unmatched.contains(split)) {
      refuse("{}: the README.md of {} names {}, which matches no data file; correct it, or set `data_files`",
             dataset_.source, dataset_.path.string(), layout.unmatched.at(split));
    }
    if (layout.splits.contains(split)) return layout.splits.at(split);
    FileNames names;
    FileNames all;
    for (const auto& [name, files] : layout.splits) {
      if (!name.empty()) names.push_back(name);
      all.insert(all.end(), files.begin(), files.end());
    }
    if (layout.is_guessed) {
      std::ranges::sort(all);
      if (FileNames files = files_named_after(all, split); !files.empty()) return files;
      if (const std::string usual = split_for_word(split); !usual.empty() && layout.splits.contains(usual))
        return layout.splits.at(usual);
    }
    refuse("{}: {} has no split `{}`; set `split` to one of {}", dataset_.source, dataset_.path.string(), split,
           listed(names));
  }

  /// Nobody expects the files of `train` in another split.
  void note_other_splits(const Layout& layout, const std::string& split, FileNames chosen) const {
    std::ranges::sort(chosen);
    FileNames left_out;
    for (const auto& [name, files] : layout.splits) {
      if (name.empty() ? split != "train" : !layout.is_guessed || name == "train") continue;
      std::ranges::set_difference(files, chosen, std::back_inserter(left_out));
    }
    if (left_out.empty()) return;
    std::ranges::sort(left_out);
    notify_(fmt::format("{}: going by their names, the split `{}` leaves out {}; to choose the files, set `data_files`",
                        dataset_.source, split, listed(left_out)));
  }

  Layout splits_of(const std::string& subset) const {
    if (!card_["configs"] || card_["configs"].items().empty()) return splits_below(subset);
    const JsonField config = find_config(subset);
    const fs::path folder = config["data_dir"].string_or("");
    const JsonField entries = config["data_files"];
    if (!entries) return splits_below(folder);
    Layout layout;
    for (const JsonField& entry : entries.is<Json::Array>() ? entries.items() : std::vector{entries}) {
      const bool names_split = entry.is<Json::Object>();
      const std::string split = names_split ? entry["split"].string() : "train";
      FileNames& files = layout.splits[split];
      for (const std::string& pattern : texts_of(names_split ? entry["path"] : entry)) {
        const std::string whole = (folder / pattern).lexically_normal();
        const size_t before = files.size();
        std::ranges::copy_if(files_, std::back_inserter(files),
                             [&](const auto& file) { return file == whole || matches_glob(whole, file); });
        if (files.size() == before) layout.unmatched.emplace(split, whole);
      }
    }
    return layout;
  }

  JsonField find_config(const std::string& subset) const {
    const std::vector<JsonField> configs = card_["configs"].items();
    FileNames names;
    for (const JsonField& config : configs) {
      const Json& value = config["config_name"].json();
      const std::string& name =
          names.emplace_back(value.get_if<std::string>() ? *value.get_if<std::string>() : value.dump());
      const bool is_default = configs.size() == 1 || name == "default" || config["default"].boolean_or(false);
      if (subset.empty() ? is_default : name == subset) return config;
    }
    refuse("{}: {} has {}; set `name` to one of {}", dataset_.source, dataset_.path.string(),
           subset.empty() ? "several subsets" : fmt::format("no subset `{}`", subset), listed(names));
  }

  /// Without a card, a subset is a folder. Other formats than those made for data count only if there is nothing else.
  Layout splits_below(const fs::path& subset) const {
    const std::string folder = subset.empty() ? "" : (subset / "").lexically_normal().string();
    FileNames files = files_;
    std::erase_if(files, [&](const std::string& file) { return !file.starts_with(folder); });
    if (files.empty() && subset == "default") return splits_below("");
    if (files.empty() && !subset.empty()) {
      refuse("{}: {} has no subset or folder `{}`; correct `name`", dataset_.source, dataset_.path.string(),
             subset.string());
    }
    const auto is_kind = [](std::optional<FileKind> kind) {
      return [kind](const std::string& file) { return kind_by_name(file) == kind; };
    };
    FileNames others;
    keep_only(files, std::not_fn(is_kind(std::nullopt)), others);
    if (std::ranges::any_of(files, is_kind(dataset_.kind))) {
      keep_only(files, is_kind(dataset_.kind), others);
    } else {
      for (const FileKind last : {FileKind::Document, FileKind::Text, FileKind::Archive, FileKind::Workbook}) {
        if (!std::ranges::all_of(files, is_kind(last))) keep_only(files, std::not_fn(is_kind(last)), others);
      }
    }
    if (files.empty()) refuse_as_empty();
    Layout layout = sort_into_splits(files, folder, std::ranges::count(all_files_, folder + "dataset_dict.json") > 0);
    layout.other_formats = std::move(others);
    return layout;
  }

  /// A repository often holds the same rows in two formats. An unknown one serves only if there is no other.
  void keep_one_kind(FileNames& files, FileNames& others) const {
    if (files.empty()) refuse_as_empty();
    std::map<std::optional<FileKind>, int64_t> counts;
    for (const std::string& file : files) counts[kind_by_name(file)] += kind_by_name(file) ? 1 : 0;
    const auto commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
    keep_only(files, [&](const std::string& file) { return kind_by_name(file) == commonest; }, others);
  }

  [[noreturn]] void refuse_as_empty() const {
    refuse(
        "{}: {} holds no JSON, CSV, workbook, text, Parquet or Arrow file to read; name the files in `data_files`, or "
        "for a Hub "
        "data set that is a Python script, try `revision: refs/convert/parquet`",
        dataset_.source, dataset_.path.string());
  }

  const DatasetOptions& dataset_;
  const Notify& notify_;
  JsonField card_;
  const FileNames& all_files_;
  FileNames files_;  ///< Those that can be data.
};

}  // namespace

FileNames choose_files(const Repository& repository, const DatasetOptions& dataset, const std::string& subset,
                       const std::string& split, const Notify& notify) {
  return SplitFinder(repository, dataset, notify).choose(subset, split);
}

FileNames match_files(const FileNames& files, const FileNames& patterns, const DatasetOptions& dataset) {
  FileNames matched;
  for (const std::string& pattern : patterns) {
    const size_t before = matched.size();
    std::ranges::copy_if(files, std::back_inserter(matched),
                         [&](const std::string& file) { return file == pattern || matches_glob(pattern, file); });
    if (matched.size() > before) continue;
    refuse("{}: `data_files` names {}, but {} has only {}; correct it", dataset.source, pattern, dataset.path.string(),
           listed(files));
  }
  return matched;
}

}  // namespace burnish
