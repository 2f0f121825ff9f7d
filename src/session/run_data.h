#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "data/dataset.h"
#include "data/prompt_counts.h"
#include "text/tokenizer_files.h"
#include "weights/model_config.h"

namespace burnish {

struct RunData {
  Dataset samples;       ///< Every kept sample of `datasets`, in source order.
  Dataset test_samples;  ///< Those of `test_datasets`.
  std::string audit;
  std::vector<PromptCounts> prompts;  ///< For each entry of `datasets`.
  /// Rows whose ids, labels or use may differ from those in a checkpoint of format 1.
  int64_t revised_rows = 0;
  /// The config's own, or if it sets none, the default stretched to the longest sample.
  int64_t sequence_len = 0;
};

/// The model bounds the token ids, and without `sequence_len` the samples' length. An empty config stands for a model
/// that is not known.
RunData load_run_data(const RunConfig& config, const TokenizerFiles& tokenizer, const ModelConfig& model,
                      Observer& observer);

/// The evaluation data is the test samples, or else `val_set_size` of the others.
DatasetSplit split_run_data(RunData data, const RunConfig& config);

}  // namespace burnish
