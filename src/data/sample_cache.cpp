#include "data/sample_cache.h"

#include <chrono>
#include <system_error>

#include "core/error.h"
#include "platform/glob.h"
#include "platform/system.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days kKeptUnused{14};
constexpr std::chrono::days kKeptUnfinished{1};

/// Removes entries that no run has used for long, and what killed runs left, and keeps the rest private. The folder
/// may hold the user's files too.
void prune(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool is_entry = matches_glob(std::string(32, '?') + ".samples", name);
    if (!is_entry && !matches_glob(kDrafts, name)) continue;
    std::error_code failed;
    const auto written = entry->last_write_time(failed);
    if (!failed && written < fs::file_time_type::clock::now() - (is_entry ? kKeptUnused : kKeptUnfinished)) {
      fs::remove(entry->path(), failed);
    } else if (!entry->is_symlink(failed)) {
      fs::permissions(entry->path(), fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, failed);
    }
  }
}

void prepare(const fs::path& folder) {
  const bool is_new = !path_exists(folder);
  make_folders(folder);
  if (std::error_code ignored; is_new) fs::permissions(folder, fs::perms::owner_all, ignored);
  prune(folder);
}

/// Null if it is absent, damaged or cannot be read.
std::shared_ptr<const SampleFile> open_entry(const fs::path& path, const std::string& key,
                                             const std::vector<std::string>& names) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return nullptr;
  try {
    return SampleFile::open(Bytes::of_file(path), key, names);
  } catch (const InputError&) {
    return nullptr;
  }
}

}  // namespace

std::shared_ptr<const SampleFile> SampleCache::samples(const std::string& key, const std::vector<std::string>& names,
                                                       const WriteContent& content,
                                                       const std::function<bool(const SampleFile&)>& is_current) {
  if (!folder_.empty()) {
    const fs::path path = folder_ / (key + ".samples");
    std::error_code ignored;
    if (auto samples = open_entry(path, key, names)) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      if (is_current(*samples)) return samples;
    } else if (path_exists(path)) {
      notify_(fmt::format("{}: is damaged, so the data is tokenised again", path.string()));
    }
    try {
      if (!std::exchange(is_prepared_, true)) prepare(folder_);
      save_privately(path, content);
      if (auto samples = open_entry(path, key, names)) return samples;
      fail("{}: does not read back as it was written", path.string());
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      folder_.clear();
      notify_(fmt::format(
          "{}; the tokenised data is not kept for the next run, unless `dataset_prepared_path` names another folder",
          error.diagnostic().cause()));
    }
  }
  auto samples = SampleFile::open(Bytes::gather(content), key, names);
  if (!samples) fail("the tokenised data does not read back as it was written; check the disk that holds TMPDIR");
  return samples;
}

fs::path default_sample_cache() {
  return environment_variable("BURNISH_DATA_CACHE").value_or(user_cache_folder() / "burnish" / "data");
}

}  // namespace burnish
