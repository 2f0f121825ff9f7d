#include "data/sample_cache.h"

#include <chrono>
#include <system_error>

#include "core/error.h"
#include "io/glob.h"
#include "io/system.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days kKeptUnused{14};
constexpr std::chrono::days kKeptUnfinished{1};

/// Removes entries that no run has used for long, and what killed runs left. The folder may hold the user's files too.
void prune(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool is_entry = matches_glob(std::string(32, '?') + ".samples", name);
    if (!is_entry && !matches_glob(".saving-????????", name)) continue;
    std::error_code failed;
    const auto written = entry->last_write_time(failed);
    if (!failed && written < fs::file_time_type::clock::now() - (is_entry ? kKeptUnused : kKeptUnfinished)) {
      fs::remove(entry->path(), failed);
    }
  }
}

/// Null if it is absent, damaged or cannot be read.
std::shared_ptr<const SampleFile> open_entry(const fs::path& path, const std::string& key,
                                             const std::vector<std::string>& names) {
  try {
    return SampleFile::open(Bytes(MappedFile(path)), key, names);
  } catch (const InputError&) {
    return nullptr;
  }
}

}  // namespace

std::shared_ptr<const SampleFile> cached_samples(const fs::path& folder, const std::string& key,
                                                 const std::vector<std::string>& names, const WriteContent& content,
                                                 const Notify& notify) {
  if (!folder.empty()) {
    const fs::path path = folder / (key + ".samples");
    std::error_code ignored;
    if (auto samples = open_entry(path, key, names)) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      return samples;
    }
    if (path_exists(path)) notify(fmt::format("{}: is damaged, so the data is tokenised again", path.string()));
    fs::remove(path, ignored);  // Saving would write through a link.
    prune(folder);
    try {
      save_file(path, content);
      if (auto samples = open_entry(path, key, names)) return samples;
      fail("{}: does not read back as it was written", path.string());
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      notify(fmt::format(
          "{}; the tokenised data is not kept for the next run, unless `dataset_prepared_path` names another folder",
          message.substr(0, message.rfind("; "))));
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
