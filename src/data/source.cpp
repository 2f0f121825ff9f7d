#include "data/source.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>
#include <string_view>

#include "core/error.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOtherKinds[] = {".arrow", ".bz2", ".csv",  ".gz", ".parquet", ".tsv",
                                            ".txt",   ".xls", ".xlsx", ".xz", ".zip",     ".zst"};

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

bool name_holds(const fs::path& file, std::string_view word) {
  return file.stem().string().find(word) != std::string::npos;
}

[[noreturn]] void refuse_split(const DatasetOptions& dataset) {
  refuse("{}: `split: {}` is not understood; write it like train, train[:500] or train[10%:20%]", dataset.source,
         dataset.split);
}

std::string_view split_name(const DatasetOptions& dataset) {
  const std::string_view name = std::string_view(dataset.split).substr(0, dataset.split.find('['));
  if (name.find('+') != std::string_view::npos) refuse_split(dataset);
  return name.empty() ? "train" : name;
}

std::vector<fs::path> json_files_in(const DatasetOptions& dataset) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(dataset.path, error), end; !error && entry != end; entry.increment(error)) {
    const std::string extension = extension_of(entry->path());
    const bool is_hidden = entry->path().filename().string().starts_with('.');
    if (!is_hidden && (extension == ".jsonl" || extension == ".json")) files.push_back(entry->path());
  }
  if (error)
    refuse("{}: cannot list {} ({}); check its permissions", dataset.source, dataset.path.string(), error.message());
  if (files.empty()) {
    refuse("{}: the folder {} holds no .jsonl or .json file; convert the data to JSON Lines", dataset.source,
           dataset.path.string());
  }
  std::ranges::sort(files);
  return files;
}

/// A folder's files belong to the split that their names hold. If none is named so, those of no other split are
/// `train`.
void keep_split(std::vector<fs::path>& files, std::string_view name) {
  if (name == "train" && std::ranges::none_of(files, [&](const fs::path& file) { return name_holds(file, name); })) {
    std::erase_if(files, [](const fs::path& file) {
      const std::string stem = file.stem().string();
      return stem.starts_with("test") || stem.starts_with("valid") || stem.starts_with("eval");
    });
  } else {
    std::erase_if(files, [&](const fs::path& file) { return !name_holds(file, name); });
  }
}

/// One end of a slice, such as 500, -500 or 20%.
int64_t read_bound(const DatasetOptions& dataset, std::string_view text, int64_t total, int64_t if_empty) {
  if (text.empty()) return if_empty;
  const bool is_percent = text.ends_with('%');
  if (is_percent) text.remove_suffix(1);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) refuse_split(dataset);
  if (is_percent) {
    if (value < -100 || value > 100) refuse_split(dataset);
    value = std::llrint(static_cast<double>(value * total) / 100);  // Ties go to even, as in Python.
  }
  return std::clamp<int64_t>(value < 0 ? total + value : value, 0, total);
}

}  // namespace

std::vector<fs::path> find_data_files(const DatasetOptions& dataset) {
  std::error_code error;
  const bool is_folder = fs::is_directory(dataset.path, error);
  const bool names_loader = !is_folder && !dataset.data_files.empty() && dataset.path == "json";
  if (!names_loader && !fs::exists(dataset.path, error)) {
    refuse(
        "{}: there is no file or folder {}; correct the path. Data sets are not fetched from the Hub: save one as JSON "
        "Lines and give that file",
        dataset.source, dataset.path.string());
  }
  if (!is_folder && !names_loader && !dataset.data_files.empty()) {
    refuse("{}: `path` names a file, and so does `data_files`; keep one of them", dataset.source);
  }

  std::vector<fs::path> files;
  for (const std::string& name : dataset.data_files) {
    const bool is_below = is_folder && (fs::exists(dataset.path / name, error) || !fs::exists(name, error));
    files.push_back(is_below ? dataset.path / name : fs::path(name));
  }
  const bool lists_folder = is_folder && files.empty();
  if (files.empty()) files = is_folder ? json_files_in(dataset) : std::vector{dataset.path};

  const std::string_view split = split_name(dataset);
  if (lists_folder || split != "train") keep_split(files, split);
  if (files.empty()) {
    refuse("{}: no file of {} is named after the split `{}`; give the file itself as `path`, with `split: train`",
           dataset.source, dataset.path.string(), split);
  }
  for (const fs::path& file : files) {
    if (std::ranges::count(kOtherKinds, extension_of(file)) > 0) {
      refuse("{}: {} files are not supported; convert it to JSON Lines", file.string(), extension_of(file));
    }
  }
  return files;
}

RowRange select_rows(const DatasetOptions& dataset, int64_t total) {
  std::string slice = dataset.split.substr(std::min(dataset.split.find('['), dataset.split.size()));
  if (slice.empty()) return {.first = 0, .end = total};
  std::erase_if(slice, [](char letter) { return letter == ' ' || letter == '_'; });
  const size_t colon = slice.find(':');
  if (colon == std::string::npos || !slice.ends_with(']')) refuse_split(dataset);
  const int64_t first = read_bound(dataset, slice.substr(1, colon - 1), total, 0);
  const int64_t end = read_bound(dataset, slice.substr(colon + 1, slice.size() - colon - 2), total, total);
  if (first >= end) {
    refuse("{}: `split: {}` selects none of the {} rows; widen it", dataset.source, dataset.split, total);
  }
  return {.first = first, .end = end};
}

}  // namespace burnish
