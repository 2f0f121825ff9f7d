#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "data/dataset.h"
#include "data/prompt_counts.h"
#include "text/tokenizer_files.h"
#include "weights/model_config.h"

namespace burnish {

class ModelSource;
class PromptRows;
class RunModel;

struct RunData {
  Dataset samples;       ///< Every kept sample of `datasets`, in source order.
  Dataset test_samples;  ///< Those of `test_datasets`.
  std::string audit;
  std::vector<PromptCounts> prompts;  ///< For each entry of `datasets`.
  /// Rows whose ids, labels or use may differ from those in a checkpoint of format 1.
  int64_t revised_rows = 0;
  /// The config's. If that sets no `sequence_len`, the default is stretched to the longest sample.
  BatchOptions batch;
  bool reads_as_format_1 = false;
  std::shared_ptr<PromptRows> prompt_rows{};  ///< In an online run, whose samples are prompts alone.

  /// In tokens. 0 if there is no image.
  int64_t largest_image() const { return std::max(samples.largest_image(), test_samples.largest_image()); }
};

/// How a resumed run read its data when it began. Both are as in DataOptions.
struct DataHistory {
  std::optional<int64_t> template_time{};
  bool reads_as_format_1 = false;
};

/// `test_datasets`, or `datasets`.
/// A pattern or a folder takes in neither the run's own output, nor as training data a file that is named for testing.
std::vector<DatasetOptions> entries_of(const RunConfig& config, bool is_for_evaluation);

/// For DataOptions::sight. Null if the model has no vision tower.
std::shared_ptr<const Sight> sight_of(const RunConfig& config, const ModelSource& source, const ModelConfig& model);

/// The model bounds the token ids, and without `sequence_len` the samples' length. An empty config stands for a model
/// that is not known.
RunData load_run_data(const RunConfig& config, ModelSource& source, const ModelConfig& model, Observer& observer,
                      const DataHistory& history = {});

/// The same for a model that will compute on the data, and so gets its tower if that has images.
RunData load_run_data(const RunConfig& config, RunModel& model, Observer& observer, const DataHistory& history = {});

/// The same with another tokenizer than the model's. It refuses images.
RunData load_run_data(const RunConfig& config, const TokenizerFiles& tokenizer, const ModelConfig& model,
                      Observer& observer, const DataHistory& history = {});

/// The evaluation data is the test samples, or else `val_set_size` of the others.
DatasetSplit split_run_data(RunData data, const RunConfig& config);

}  // namespace burnish
