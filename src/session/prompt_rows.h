#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/load.h"
#include "session/row_questions.h"
#include "session/user_functions.h"

namespace burnish {

struct PromptRow {
  PlacedRow row;                         ///< After the data set's transform.
  std::optional<std::string> reference;  ///< Its answer, as `predict` takes it.
  bool is_chat = false;
  size_t dataset = 0;
};

/// The data of an online run. Its samples are prompts alone, as `predict` makes them, and their rows stay in memory for
/// the rewards.
class PromptRows {
 public:
  /// Asks the config's tools for their schemas. The tokenizer and the observer must outlive this.
  PromptRows(const RunConfig& config, const TokenizerFiles& tokenizer, Observer& observer);

  UserFunctions& functions() { return functions_; }
  /// The schemas of `trl.tools`, in their order.
  const Json::Array& tools() const { return tools_; }

  /// Gives the rows the transform of the `index`th data set of its list, and the tools.
  void prepare(RowGroup& group, size_t index);

  /// As load_data.
  LoadedData load(std::span<const DatasetOptions> datasets, DataOptions options);

  /// These take samples that `load` gave.
  const PromptRow& row_of(const Dataset& samples, int64_t index) const { return rows_.at(&samples.record(index)); }
  std::vector<RowGroup> groups_of(const Dataset& samples) const;

  /// Of all the columns, since a reward may read any.
  const std::string& hash() const { return hash_; }

 private:
  void transform(RowGroup& group, size_t index);
  void add(RowGroup group, const DataOptions& options, LoadedData& data);

  const TokenizerFiles& tokenizer_;
  Observer& observer_;
  Json settings_;
  UserFunctions functions_;
  Json::Array tools_;
  std::vector<DatasetOptions> datasets_;
  std::vector<Dataset> samples_;  ///< They keep the records in their places.
  std::unordered_map<const SampleRecord*, PromptRow> rows_;
  std::string hash_;
};

}  // namespace burnish
