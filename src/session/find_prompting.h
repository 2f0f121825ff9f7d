// How a model was prompted in training: from its data, from what it was saved with, or else from its config.
#pragma once

#include "results/model_source.h"
#include "results/prompting/prompting.h"
#include "session/run_data.h"

namespace burnish {

/// So many samples are enough to show how prompts and answers end.
inline constexpr int64_t kSurveyedSamples = 256;

/// The way that most of the rows were prompted.
Prompting prompting_of_run(const RunConfig& config, const TokenizerFiles& files, const RunData& data,
                           const Notify& notify);

/// The same for rows that a program has encoded itself, of which `samples` are some.
Prompting prompting_of_rows(const RunConfig& config, const TokenizerFiles& files, const DatasetOptions& dataset,
                            const PromptCounts& counts, std::span<const Sample> samples, const Notify& notify);

/// For a model that is not being trained on data. If its files do not say how it was prompted, the config's data sets
/// do. `is_command` is for a command on a result: a template among its options wins, and it reads the rows where a
/// `type` leaves their format open.
Prompting prompting_of_model(const RunConfig& config, ModelSource& source, bool is_command, Observer& observer);

}  // namespace burnish
