#pragma once

#include <chrono>
#include <filesystem>
#include <span>
#include <vector>

#include "core/notify.h"
#include "data/audit.h"
#include "data/dataset.h"
#include "data/duplicates.h"
#include "data/options.h"
#include "data/prompt_counts.h"
#include "io/hub.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct LoadedData {
  Dataset samples;  ///< In source order, whatever the number of threads.
  Audit audit;
  std::vector<PromptCounts> prompts;  ///< For each data set.
  std::vector<size_t> entry_of_part;

  /// The index of the data set that a sample comes from.
  size_t entry_of(int64_t index) const { return entry_of_part[samples.part_of(index)]; }

  /// Moves these samples to the audit's dropped ones.
  void drop(std::span<const Repeat> repeats, Fate fate);
};

/// Where data comes from and is kept. By default nothing is downloaded, and nothing outlives the process.
struct DataStorage {
  HubSettings hub{.offline = true};
  std::filesystem::path cache;  ///< The folder for tokenised data.
  Notify progress;              ///< Gets a line now and then while rows are tokenised. May be empty.
  std::chrono::seconds between_reports{5};
};

/// The last midnight, UTC, in seconds since 1970.
int64_t start_of_today();

/// Reads, formats and tokenises data sets, unless the cache has them. Refuses the first row that cannot be read or
/// rendered, and data of which no sample is kept.
LoadedData load_data(std::span<const DatasetOptions> datasets, DataOptions options, const TokenizerFiles& tokenizer,
                     const Notify& notify, const DataStorage& storage = {});

}  // namespace burnish
