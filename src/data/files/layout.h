// Which files of a folder or a Hub repository make a subset's split, by the conventions of the `datasets` library.
#pragma once

#include <string>
#include <vector>

#include "core/notify.h"
#include "data/files/file_names.h"
#include "data/options.h"
#include "io/json.h"

namespace burnish {

struct Repository {
  FileNames files;  ///< Sorted relative paths.
  Json card;        ///< The YAML at the top of its README.md, or null.
};

/// `subset` is one of the data set's `names`, and `split` a split's name; each is empty for the default. Never empty.
FileNames choose_files(const Repository& repository, const DatasetOptions& dataset, const std::string& subset,
                       const std::string& split, const Notify& notify);

/// The files that each of `patterns` matches, in turn. Refuses a pattern that matches none.
FileNames match_files(const FileNames& files, const FileNames& patterns, const DatasetOptions& dataset);

}  // namespace burnish
