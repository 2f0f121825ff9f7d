// Keeps tokenised data between runs, under the hash of all that decides it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/notify.h"
#include "data/sample_file.h"

namespace burnish {

/// The cache's entry for `key`. If there is none, or it is damaged, `content` writes it through a SampleWriter. If the
/// folder is empty or cannot be written, the result lives in a temporary file. `names` are as for SampleFile::open.
std::shared_ptr<const SampleFile> cached_samples(const std::filesystem::path& folder, const std::string& key,
                                                 const std::vector<std::string>& names, const WriteContent& content,
                                                 const Notify& notify);

/// BURNISH_DATA_CACHE, or else burnish/data in the user's cache folder.
std::filesystem::path default_sample_cache();

}  // namespace burnish
