// How a model was prompted in training: from its data, from what it was saved with, or else from its config.
#pragma once

#include "engine/result/model_source.h"
#include "engine/result/prompting.h"
#include "engine/run_data.h"

namespace burnish {

/// The way that most of the rows were prompted.
Prompting prompting_of_run(const RunConfig& config, const TokenizerFiles& files, const RunData& data,
                           const Notify& notify);

/// For a model that is not being trained on data. If its files do not say how it was prompted, the config's data sets
/// do, and with `may_read_data` their rows where a `type` leaves that open.
Prompting prompting_of_model(const RunConfig& config, ModelSource& source, bool may_read_data, Observer& observer);

}  // namespace burnish
