#include "results/choice.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "core/error.h"
#include "platform/files.h"
#include "platform/hash.h"
#include "results/identity.h"
#include "results/inspection.h"
#include "results/making_way.h"
#include "results/output_folder.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUnfinished = "the last run here has not finished";

bool holds_adapter(const fs::path& folder) {
  return path_exists(saved_file(folder, kAdapterConfigFile)) || path_exists(saved_file(folder, kAdapterFile));
}

std::vector<fs::path> subfolders_named(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> found;
  if (std::error_code missing; !fs::is_directory(folder, missing)) return found;
  for (const fs::path& name : names_in_folder(folder)) {
    if (name.string().starts_with(start) && holds_weights(folder / name)) found.push_back(folder / name);
  }
  return found;
}

SuggestedOption choice_of(const fs::path& folder, const std::string& purpose) {
  return {holds_adapter(folder) ? "lora_model_dir" : "base_model", folder, purpose};
}

[[noreturn]] void refuse_to_guess(const fs::path& folder, std::string_view cause,
                                  const std::vector<SuggestedOption>& choices) {
  if (choices.empty()) refuse("{}: {}, and has saved no weights; train first", folder.string(), cause);
  refuse({ErrorCode::AmbiguousResult, choices}, "{}: {}; say which weights you mean:", folder.string(), cause);
}

/// `choices` are those in `output_dir`.
[[noreturn]] void refuse_to_guess(const RunConfig& config, Purpose purpose, std::string_view cause,
                                  std::vector<SuggestedOption> choices) {
  if (const fs::path& key = config.lora_model_dir; !key.empty() && !is_same_folder(key, config.output_dir))
    choices.push_back({"lora_model_dir", key, "the adapter that the config names"});
  if (purpose != Purpose::Ship) choices.push_back({"base", "", "the base model"});
  refuse_to_guess(config.output_dir, cause, choices);
}

/// All that an unfinished run's folder offers.
std::vector<SuggestedOption> choices_in(const fs::path& folder) {
  std::vector<SuggestedOption> choices;
  if (const std::vector<CheckpointFolder> checkpoints = list_checkpoints(folder); !checkpoints.empty())
    choices.push_back(choice_of(checkpoints.back().path, "its last checkpoint"));
  for (const fs::path& failed : subfolders_named(folder, kFailedRunPrefix))
    choices.push_back(choice_of(failed, "the weights with which a run failed"));
  if (holds_weights(folder))
    choices.push_back(choice_of(folder, "the weights that were saved there apart from that run"));
  return choices;
}

/// The results of a sweep's runs, whose folders are named after their settings.
std::vector<SuggestedOption> swept_runs_in(const fs::path& folder) {
  std::vector<SuggestedOption> choices;
  for (const fs::path& run : subfolders_named(folder, "")) {
    if (run.filename().string().find('=') != std::string::npos) choices.push_back({"output_dir", run, "that run"});
  }
  return choices;
}

bool has_base_name(const RunConfig& config, const std::optional<ResultRecord>& record) {
  if (!holds_adapter(config.output_dir)) return record && record->base_name == hash_of(config.base_model);
  if (!path_exists(saved_file(config.output_dir, kAdapterConfigFile))) return true;  // Opening it says what is wrong.
  const std::string name = base_of_adapter(config.output_dir).name;
  return name == config.base_model || is_same_folder(name, config.base_model);
}

/// Whether the result in `output_dir` comes from `base_model`, as far as can be told.
bool has_base(const RunConfig& config, const std::optional<ResultRecord>& record, Observer& observer) {
  if (has_base_name(config, record)) return true;
  if (!record) return !holds_adapter(config.output_dir) && !config.is_overridden("base_model");
  try {
    const ModelFiles base = find_model(config, observer);
    base.fetch_weights();
    return model_fingerprint(base.folder()) == record->base;
  } catch (const InputError&) {  // A whole model does not need its base any more.
    if (holds_adapter(config.output_dir) || config.is_overridden("base_model")) throw;
    return true;
  }
}

bool has_weights(const StartingAdapter& start, const fs::path& folder) {
  const std::string weights = StartingAdapter::weights_of(folder);
  return !weights.empty() && weights.starts_with(start.weights);
}

/// Of a run's folder: its checkpoints and the results before it.
std::vector<fs::path> other_weights_in(const fs::path& folder) {
  std::vector<fs::path> found = subfolders_named(folder, kPreviousRun);
  std::ranges::move(subfolders_named(folder, "checkpoint-"), std::back_inserter(found));
  return found;
}

bool began_in_place_of(const std::optional<ResultRecord>& record, const RunConfig& config) {
  return record && record->start &&
         record->start->place == StartingAdapter::place_of(config.lora_model_dir, config.output_dir);
}

/// The adapter may have been trained again since, or have come from the Hub.
bool began_with(const ResultRecord& record, const RunConfig& config) {
  if (!record.start) return false;
  const fs::path& key = config.lora_model_dir;
  const auto is_start = [&](const fs::path& folder) { return has_weights(*record.start, folder); };
  return began_in_place_of(record, config) || !holds_adapter(key) || is_start(key) ||
         std::ranges::any_of(other_weights_in(key), is_start);
}

/// For a `base_model` that is a run's result, and so has all that the config did to the base.
RunConfig as_whole_model(RunConfig config) {
  config.revision.clear();
  config.lora_model_dir.clear();
  if (!config.is_overridden("model_config")) config.model_changes.clear();
  if (!config.is_overridden("load_in_4bit") && !config.is_overridden("load_in_8bit")) config.quantization = {};
  return config;
}

/// For an `output_dir` that holds the weights of a finished run, which may not be this config's.
RunConfig with_finished_run(RunConfig config, const std::optional<ResultRecord>& record, Purpose purpose,
                            Observer& observer) {
  const fs::path folder = config.output_dir;
  if (!record && has_manifest(folder)) return with_output(std::move(config));  // Opening it says what is wrong.
  if (!config.lora_model_dir.empty() && !is_same_folder(config.lora_model_dir, folder)) {
    const bool is_from_key = record && began_with(*record, config);
    const bool is_in_doubt = !is_from_key && (!record || record->start_was_option);
    if (!is_from_key && (!is_in_doubt || purpose == Purpose::Tokenize)) return config;
    if (is_in_doubt) {
      refuse_to_guess(config, purpose,
                      record ? "holds weights whose run had an option in place of the config's `lora_model_dir`"
                             : "holds weights that do not say whether they were trained from `lora_model_dir`",
                      {choice_of(folder, "those")});
    }
  }
  if (purpose == Purpose::Tokenize) return has_base_name(config, record) ? with_output(std::move(config)) : config;
  // Opening an adapter checks its base, and allows for `merge_base`.
  if ((purpose == Purpose::Ship && holds_adapter(folder)) || has_base(config, record, observer))
    return with_output(std::move(config));
  if (purpose == Purpose::Ship || !config.is_overridden("base_model")) {
    std::vector<SuggestedOption> choices = {
        {"base_model", holds_adapter(folder) ? base_of_adapter(folder).name : folder.string(), "those"}};
    if (purpose == Purpose::Ship && holds_weights(config.base_model))
      choices.push_back({"output_dir", config.base_model, "that"});
    refuse_to_guess(config, purpose, "holds weights that were trained from another model than `base_model`", choices);
  }
  observer.on_notice(fmt::format("the result in {} is left out, since it was trained from another model than {}",
                                 folder.string(), config.base_model));
  return has_manifest(config.base_model) ? as_whole_model(std::move(config)) : without_adapter(std::move(config));
}

}  // namespace

bool is_output_of_run(const fs::path& output_dir, const fs::path& folder) {
  if (is_same_folder(folder, output_dir) || output_folder_may_move(output_dir, folder)) return true;
  return std::ranges::any_of(subfolders_named(output_dir, kPreviousRun),
                             [&](const fs::path& earlier) { return lies_within(folder, earlier); });
}

RunConfig with_output(RunConfig config) {
  if (!holds_adapter(config.output_dir)) {
    config.base_model = config.output_dir;
    return as_whole_model(std::move(config));
  }
  config.lora_model_dir = config.output_dir;
  return config;
}

RunConfig with_result(RunConfig config, Purpose purpose, Observer& observer) {
  if (config.is_overridden("lora_model_dir")) return config;
  const fs::path folder = config.output_dir;
  const std::optional<ResultRecord> record = record_in(folder);
  const bool is_results_base = holds_weights(folder) && record && has_base_name(config, record);
  if (config.is_overridden("base_model") && is_output_of_run(folder, config.base_model) && !is_results_base)
    return as_whole_model(std::move(config));
  if (output_folder_may_move(folder, config.lora_model_dir) && !began_in_place_of(record, config)) return config;

  // A tokenizer is also made for the run to come, so what is in doubt is left out rather than refused.
  if (has_unfinished_run(folder)) {
    if (purpose == Purpose::Tokenize) return config;
    refuse_to_guess(config, purpose, kUnfinished, choices_in(folder));
  }
  if (holds_weights(folder)) {
    config = with_finished_run(std::move(config), record, purpose, observer);
  } else if (const auto runs = swept_runs_in(folder); !runs.empty() && purpose != Purpose::Tokenize) {
    refuse_to_guess(config, purpose, "holds the runs of a sweep", runs);
  }
  if (purpose != Purpose::Tokenize) refuse_unfinished_start(config);
  return config;
}

void refuse_unfinished_start(const RunConfig& config) {
  for (const auto& [key, folder] : {std::pair<std::string_view, fs::path>{"lora_model_dir", config.lora_model_dir},
                                    {"base_model", config.base_model}}) {
    if (folder.empty() || config.is_overridden(key) || is_same_folder(folder, config.output_dir)) continue;
    if (holds_weights(folder) && has_unfinished_run(folder)) refuse_to_guess(folder, kUnfinished, choices_in(folder));
  }
}

RunConfig without_adapter(RunConfig config) {
  config.lora_model_dir.clear();
  return config;
}

fs::path find_starting_adapter(const StartingAdapter& start, const RunConfig& config) {
  std::vector<fs::path> candidates = subfolders_named(config.output_dir, kPreviousRun);
  if (const fs::path& key = config.lora_model_dir; !key.empty()) {
    candidates.insert(candidates.begin(), key);
    std::ranges::move(other_weights_in(key), std::back_inserter(candidates));
  }
  std::error_code unreadable;
  for (const auto& beside : fs::directory_iterator(with_parent(config.output_dir).parent_path(), unreadable)) {
    if (StartingAdapter::place_of(beside, config.output_dir) == start.place) candidates.push_back(beside.path());
  }
  const auto found = std::ranges::find_if(candidates, [&](const fs::path& one) { return has_weights(start, one); });
  return found == candidates.end() ? fs::path() : *found;
}

}  // namespace burnish
