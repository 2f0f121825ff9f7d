// Which files, and which of their rows, an entry of `datasets` stands for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "data/options.h"

namespace burnish {

/// In the order of reading. Refuses data that is not in local JSON files.
std::vector<std::filesystem::path> find_data_files(const DatasetOptions& dataset);

struct RowRange {
  int64_t first = 0;
  int64_t end = 0;
};

/// The rows that the slice in `split` selects among the `total` rows of all the files, as the `datasets` library does.
RowRange select_rows(const DatasetOptions& dataset, int64_t total);

}  // namespace burnish
