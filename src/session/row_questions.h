// The rows that a model is asked, with their prompts and references.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/questions.h"
#include "results/prompting/prompting.h"
#include "session/run_model.h"

namespace burnish {

struct RowGroup {
  DatasetOptions dataset;
  std::vector<PlacedRow> rows;
};

/// A file, read in the format of the config's first data set. Refuses one without rows.
RowGroup rows_of_file(const std::filesystem::path& file, const RunConfig& config, Observer& observer);

/// The rows from which the evaluation samples came.
std::vector<RowGroup> rows_of_evaluation(const Dataset& samples, const RunConfig& config, RunModel& model,
                                         Observer& observer);

struct RowQuestions {
  std::vector<std::vector<int32_t>> prompts;
  std::vector<std::optional<std::string>> references;
  std::vector<PromptCounts> kinds;
  std::vector<OwnedImages> images;  ///< Each prompt's.
};

/// Refuses the first row that cannot be read, whose image is missing or broken, or whose prompt leaves no room in the
/// `context`.
RowQuestions questions_of(std::span<const RowGroup> groups, const RunConfig& config, RunModel& model,
                          const Prompting& prompting, int64_t context);
/// The same with the options of a run's data, which must not have `train_on_inputs`.
RowQuestions questions_of(std::span<const RowGroup> groups, const DataOptions& options, const TokenizerFiles& files,
                          std::span<const int32_t> stop_tokens, int64_t context);

/// For a row that is only a prompt: the text of the `column`, or without one of `answer` or else `solution`.
std::optional<std::string> answer_column_of(const PlacedRow& row, std::string_view column = {});

}  // namespace burnish
