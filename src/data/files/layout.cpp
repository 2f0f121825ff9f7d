#include "data/files/layout.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "core/error.h"
#include "io/glob.h"
#include "io/json_field.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// The files of each split, by its name.
using Splits = std::map<std::string, FileNames>;

constexpr std::string_view kNotData[] = {"config.json", "dataset_dict.json", "dataset_info.json", "dataset_infos.json",
                                         "state.json"};

constexpr std::pair<std::string_view, std::string_view> kSplitWords[] = {
    {"train", "train"},      {"training", "train"}, {"validation", "validation"},
    {"valid", "validation"}, {"dev", "validation"}, {"val", "validation"},
    {"test", "test"},        {"testing", "test"},   {"eval", "test"},
    {"evaluation", "test"}};

/// "a, b, c and 4 more".
std::string listed(const FileNames& names) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) text += (i > 0 ? ", " : "") + names[i];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

/// The split that the first telling word of a name stands for, as in "chats_train-2" or "testset"; else empty.
std::string split_by_words(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("/-._ 0123456789", begin), name.size());
    const std::string_view word = std::string_view(name).substr(begin, end - begin);
    for (const auto& [start, split] : kSplitWords) {
      if (!word.starts_with(start)) continue;
      const std::string_view rest = word.substr(start.size());
      if (rest.empty() || rest == "s" || rest == "set" || rest == "data") return std::string(split);
    }
  }
  return "";
}

/// "data/train_sft-00000-of-00003.parquet".
std::string split_by_shard(const std::string& file) {
  constexpr std::string_view kFolder = "data/";
  constexpr std::string_view kFirstNumber = "-00000";
  if (!matches_glob("data/?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*", file)) return "";
  return file.substr(kFolder.size(), file.rfind("-of-") - kFirstNumber.size() - kFolder.size());
}

std::string split_by_folder(const std::string& file) { return split_by_words(fs::path(file).parent_path()); }
std::string split_by_file(const std::string& file) { return split_by_words(fs::path(file).filename()); }

/// By the first rule that names any file's split. The other files are under "", or make `train` if nothing else does.
Splits sort_into_splits(const FileNames& files, const std::string& folder) {
  Splits splits;
  for (const auto rule : {split_by_shard, split_by_folder, split_by_file}) {
    splits.clear();
    for (const std::string& file : files) splits[rule(file.substr(folder.size()))].push_back(file);
    if (splits.size() > splits.count("")) break;
  }
  if (splits.contains("") && !splits.contains("train")) splits["train"] = std::move(splits.extract("").mapped());
  return splits;
}

FileNames texts_of(const JsonField& field) {
  if (field.is<std::string>()) return {field.string()};
  FileNames texts;
  for (const JsonField& item : field.items()) texts.push_back(item.string());
  return texts;
}

class Chooser {
 public:
  Chooser(const Repository& repository, const DatasetOptions& dataset, const Notify& notify)
      : dataset_(dataset), notify_(notify), card_(repository.card, (dataset.path / "README.md").string()) {
    for (const std::string& file : repository.files) {
      const bool is_hidden = file.starts_with('.') || file.starts_with("__") || file.find("/.") != std::string::npos ||
                             file.find("/__") != std::string::npos;
      const std::optional<FileKind> kind = kind_by_name(file);
      if (!is_hidden && kind && std::ranges::count(kNotData, fs::path(file).filename().native()) == 0) {
        files_.push_back(file);
      }
    }
  }

  FileNames choose(const std::string& subset, const std::string& split) const {
    Splits splits = splits_of(subset);
    const bool has_test = dataset_.is_for_evaluation && splits.contains("test");
    const bool has_validation = dataset_.is_for_evaluation && splits.contains("validation");
    const std::string name = !split.empty() ? split : has_test ? "test" : has_validation ? "validation" : "train";
    if (splits.contains(name)) {
      if (name == "train" && splits.contains("")) note_left_out(splits[""], "named after no split");
      return of_one_kind(splits[name]);
    }
    FileNames names;
    FileNames named_after;
    for (const auto& [other, files] : splits) {
      if (!other.empty()) names.push_back(other);
      std::ranges::copy_if(files, std::back_inserter(named_after), [&](const std::string& file) {
        return split_by_shard(file).empty() && file.find(name) != std::string::npos;
      });
    }
    if (!named_after.empty() && !split.empty()) return of_one_kind(named_after);
    refuse("{}: {} has no split `{}`; set `split` to one of {}", dataset_.source, dataset_.path.string(), name,
           listed(names));
  }

 private:
  Splits splits_of(const std::string& subset) const {
    if (!card_["configs"] || card_["configs"].items().empty()) return splits_below(subset);
    const JsonField config = find_config(subset);
    const fs::path folder = config["data_dir"].string_or("");
    const JsonField entries = config["data_files"];
    if (!entries) return splits_below(folder);
    Splits splits;
    for (const JsonField& entry : entries.is<Json::Array>() ? entries.items() : std::vector{entries}) {
      const bool names_split = entry.is<Json::Object>();
      FileNames& files = splits[names_split ? entry["split"].string() : "train"];
      for (const std::string& pattern : texts_of(names_split ? entry["path"] : entry)) {
        const std::string whole = folder / pattern;
        std::ranges::copy_if(files_, std::back_inserter(files),
                             [&](const auto& file) { return matches_glob(whole, file); });
      }
    }
    return splits;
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

  /// Without a card, a subset is a folder. Text files count only if there is nothing else, as most are notes.
  Splits splits_below(const fs::path& subset) const {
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
    if (std::ranges::any_of(files, is_kind(dataset_.kind))) {
      std::erase_if(files, std::not_fn(is_kind(dataset_.kind)));
    } else if (!std::ranges::all_of(files, is_kind(FileKind::Text))) {
      std::erase_if(files, is_kind(FileKind::Text));
    }
    if (files.empty()) refuse_as_empty();
    return sort_into_splits(files, folder);
  }

  /// A repository often holds the same rows in two formats.
  FileNames of_one_kind(FileNames files) const {
    if (files.empty()) refuse_as_empty();
    std::map<std::optional<FileKind>, int64_t> counts;
    for (const std::string& file : files) ++counts[kind_by_name(file)];
    const auto commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
    const auto is_other = [&](const std::string& file) { return kind_by_name(file) != commonest; };
    FileNames others;
    std::ranges::copy_if(files, std::back_inserter(others), is_other);
    note_left_out(others, "of another format than the rest");
    std::erase_if(files, is_other);
    return files;
  }

  void note_left_out(const FileNames& files, std::string_view why) const {
    if (files.empty()) return;
    notify_(fmt::format("{}: not read, being {}: {}; to choose the files, set `data_files`", dataset_.source, why,
                        listed(files)));
  }

  [[noreturn]] void refuse_as_empty() const {
    refuse(
        "{}: {} holds no JSON, CSV, text, Parquet or Arrow file to read; name the files in `data_files`, or for a Hub "
        "data set that is a Python script, try `revision: refs/convert/parquet`",
        dataset_.source, dataset_.path.string());
  }

  const DatasetOptions& dataset_;
  const Notify& notify_;
  JsonField card_;
  FileNames files_;  ///< Those that can be data.
};

}  // namespace

FileNames choose_files(const Repository& repository, const DatasetOptions& dataset, const std::string& subset,
                       const std::string& split, const Notify& notify) {
  return Chooser(repository, dataset, notify).choose(subset, split);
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

bool is_named_after(const std::string& file, const std::string& split) {
  const fs::path path(file);
  return path.stem().string().find(split) != std::string::npos || path.parent_path().filename() == split ||
         split_by_file(file) == split;
}

}  // namespace burnish
