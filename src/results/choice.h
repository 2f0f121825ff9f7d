// Which weights a command means. docs/results.md has the rules as a table.
#pragma once

#include "results/model_source.h"

namespace burnish {

/// The config, changed to name what it has trained: an adapter as `lora_model_dir`, or a whole model as `base_model`.
/// It is unchanged if it names weights that win, or has trained nothing. Throws an InputError, with the choices, where
/// any answer could be the wrong one.
RunConfig with_result(RunConfig config, Purpose purpose, Observer& observer);

/// The config, changed to name the weights in `output_dir`, whatever else it names.
RunConfig with_output(RunConfig config);

/// Refuses a config whose own keys name the folder of a run that has not finished: the weights there are older.
void refuse_unfinished_start(const RunConfig& config);

/// Whether `folder` is `output_dir`, or a checkpoint, a merged model or an earlier result in it.
bool is_output_of_run(const std::filesystem::path& output_dir, const std::filesystem::path& folder);

/// The config, changed to name the base model alone.
RunConfig without_adapter(RunConfig config);

/// The adapter that a run began with: `lora_model_dir`, an earlier result in `output_dir`, or a folder beside that.
/// Empty if it is none of them.
std::filesystem::path find_starting_adapter(const StartingAdapter& start, const RunConfig& config);

}  // namespace burnish
