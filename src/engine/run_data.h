#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/observer.h"
#include "data/dataset.h"
#include "engine/config/run_config.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct RunData {
  Dataset samples;       ///< Every kept sample of `datasets`, in source order.
  Dataset test_samples;  ///< Those of `test_datasets`.
  std::string audit;
};

/// `vocabulary` bounds the token ids; 0 stands for the tokenizer's size.
RunData load_run_data(const RunConfig& config, const TokenizerFiles& tokenizer, int64_t vocabulary, Observer& observer);

/// The evaluation data is the test samples, or else `val_set_size` of the others.
DatasetSplit split_run_data(RunData data, const RunConfig& config);

/// The template of the first data set that has one of its own.
std::optional<TemplateSource> dataset_template(const RunConfig& config, const TokenizerFiles& tokenizer);

}  // namespace burnish
