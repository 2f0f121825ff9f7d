#include "platform/glob.h"

#include <algorithm>
#include <system_error>

#include <fnmatch.h>

#include "core/error.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> names_along(std::string_view path) {
  std::vector<std::string> names;
  for (const fs::path& name : fs::path(path)) {
    if (name != ".") names.push_back(name.string());
  }
  return names;
}

/// The way from a folder to a file that is yet to be made. Empty if it is hidden, or if its first step exists already.
fs::path new_way(const fs::path& real_folder, const fs::path& planned) {
  fs::path way = planned.lexically_relative(real_folder);
  const auto is_hidden = [](const fs::path& name) { return name.native().starts_with('.'); };  // As `..` is.
  std::error_code ignored;
  if (way.empty() || std::any_of(way.begin(), way.end(), is_hidden) || fs::exists(real_folder / *way.begin(), ignored))
    return {};
  return way;
}

/// `open` holds the folders on the way here, since a link can lead back to one.
void list(const fs::path& folder, const std::string& prefix, int depth, const fs::path& planned,
          std::vector<fs::path>& open, std::vector<std::string>& files) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (std::ranges::count(open, real) > 0) return;
  open.push_back(real);
  if (const fs::path way = new_way(real, planned); !way.empty()) files.push_back(prefix + way.string());
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.starts_with('.')) continue;
    if (std::error_code broken_link; !entry->is_directory(broken_link)) {
      files.push_back(prefix + name);
    } else if (depth > 0) {
      list(entry->path(), prefix + name + '/', depth - 1, planned, open, files);
    }
  }
  if (error) refuse("{}: cannot be listed ({}); check its permissions", folder.string(), error.message());
  open.pop_back();
}

}  // namespace

bool has_wildcard(std::string_view pattern) { return pattern.find_first_of("*?[") != std::string_view::npos; }

bool matches_glob(std::string_view pattern, std::string_view path) {
  const std::vector<std::string> names = names_along(path);
  std::vector<bool> reaches(names.size() + 1);  // Whether the pattern so far matches that many names.
  reaches[0] = true;
  for (const std::string& part : names_along(pattern)) {
    std::vector<bool> next(reaches.size());
    next[0] = part == "**" && reaches[0];
    for (size_t i = 0; i < names.size(); ++i) {
      next[i + 1] = part == "**" ? reaches[i + 1] || (next[i] && !names[i].starts_with('.'))
                                 : reaches[i] && ::fnmatch(part.c_str(), names[i].c_str(), FNM_PERIOD) == 0;
    }
    reaches = std::move(next);
  }
  return reaches.back();
}

std::vector<std::string> files_below(const fs::path& folder, int depth, const fs::path& planned) {
  std::vector<fs::path> open;
  std::vector<std::string> files;
  list(folder, "", depth, planned, open, files);
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> expand_glob(const fs::path& pattern, const fs::path& planned) {
  fs::path folder;
  fs::path rest;
  std::error_code ignored;
  for (const fs::path& name : pattern) {
    (rest.empty() && fs::is_directory(folder / name, ignored) ? folder : rest) /= name;
  }
  const fs::path start = folder.empty() ? "." : folder;
  const auto depth = static_cast<int>(std::ranges::count(rest.native(), '/'));
  std::vector<fs::path> files;
  if (rest.empty()) return files;
  std::vector<std::string> names;
  if (has_wildcard(rest.begin()->native())) {
    names = files_below(start, rest.native().find("**") != std::string::npos ? kDeepestListing : depth, planned);
  } else if (const fs::path way = new_way(fs::canonical(start, ignored), planned); !way.empty()) {
    names = {way.string()};
  }
  for (const std::string& name : names) {
    if (matches_glob(rest.native(), name)) files.push_back(folder / name);
  }
  return files;
}

}  // namespace burnish
