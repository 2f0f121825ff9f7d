// Which files an entry of `datasets` stands for.
#pragma once

#include <filesystem>
#include <vector>

#include "core/notify.h"
#include "data/files/row_file.h"
#include "data/files/split.h"
#include "data/options.h"
#include "io/hub.h"

namespace burnish {

/// One split of one subset. Its slice counts rows across its files.
struct DataPart {
  SplitPart split;
  std::vector<DataFile> files;     ///< In the order of reading. Never empty.
  bool passes_over_files = false;  ///< For being evaluation data, or training data in `test_datasets`.
};

/// Finds local files, or downloads what is needed of a data set on the Hub.
std::vector<DataPart> find_data(const DatasetOptions& dataset, const HubSettings& hub, const Notify& notify);

/// Every file on this machine that the entry names, whatever its split.
std::vector<std::filesystem::path> local_files_of(const DatasetOptions& dataset);

/// Whether it names this file, or would once the file and its folders were made.
bool takes_in(const DatasetOptions& dataset, const std::filesystem::path& file);

/// The real paths of those that it names one by one, and not by a pattern or a folder.
std::vector<std::filesystem::path> named_files_of(const DatasetOptions& dataset);

}  // namespace burnish
