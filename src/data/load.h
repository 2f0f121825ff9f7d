#pragma once

#include <span>

#include "core/notify.h"
#include "data/audit.h"
#include "data/dataset.h"
#include "data/options.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct LoadedData {
  Dataset samples;  ///< In source order, whatever the number of threads.
  Audit audit;
};

/// Reads, formats and tokenises data sets. Refuses the first row that cannot be read or rendered, and data of which no
/// sample is kept.
LoadedData load_data(std::span<const DatasetOptions> datasets, const DataOptions& options,
                     const TokenizerFiles& tokenizer, const Notify& notify);

}  // namespace burnish
