// Keeps tokenised data between runs, under the hash of all that decides it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/notify.h"
#include "data/sample_file.h"

namespace burnish {

/// Entries spell out the data, so only their owner can read them.
class SampleCache {
 public:
  /// If the folder is empty or cannot be written, results live in temporary files. `notify` outlives the cache.
  SampleCache(std::filesystem::path folder, const Notify& notify) : folder_(std::move(folder)), notify_(notify) {}

  /// The entry for `key`. If there is none, or it is damaged or not current, `content` writes it through a
  /// SampleWriter. `names` are as for SampleFile::open.
  std::shared_ptr<const SampleFile> samples(const std::string& key, const std::vector<std::string>& names,
                                            const WriteContent& content,
                                            const std::function<bool(const SampleFile&)>& is_current);

 private:
  std::filesystem::path folder_;
  const Notify& notify_;
  bool is_prepared_ = false;
};

/// BURNISH_DATA_CACHE, or else burnish/data in the user's cache folder.
std::filesystem::path default_sample_cache();

}  // namespace burnish
