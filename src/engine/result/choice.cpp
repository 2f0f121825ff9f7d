#include "engine/result/choice.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "core/error.h"
#include "engine/recovery/identity.h"
#include "engine/recovery/inspection.h"
#include "engine/recovery/making_way.h"
#include "engine/recovery/output_folder.h"
#include "families/peft_adapter.h"
#include "io/files.h"
#include "io/hash.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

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

std::string choice_of(const fs::path& folder, std::string_view what) {
  return fmt::format("--{} {} for {}", holds_adapter(folder) ? "lora-model-dir" : "base-model", folder.string(), what);
}

[[noreturn]] void refuse_to_guess(const RunConfig& config, Purpose purpose, std::string_view cause,
                                  std::vector<std::string> choices) {
  if (const fs::path& key = config.lora_model_dir; !key.empty() && !is_same_folder(key, config.output_dir))
    choices.push_back(fmt::format("--lora-model-dir {} for the adapter that the config names", key.string()));
  if (purpose != Purpose::Ship) choices.emplace_back("--base for the base model");
  refuse("{}: {}. Say which weights you mean:\n  {}", config.output_dir.string(), cause, fmt::join(choices, "\n  "));
}

/// All that an unfinished run's folder offers.
std::vector<std::string> choices_in(const fs::path& folder) {
  std::vector<std::string> choices;
  if (const std::vector<CheckpointFolder> checkpoints = list_checkpoints(folder); !checkpoints.empty())
    choices.push_back(choice_of(checkpoints.back().path, "its last checkpoint"));
  for (const fs::path& failed : subfolders_named(folder, kFailedRunPrefix))
    choices.push_back(choice_of(failed, "the weights with which a run failed"));
  if (holds_weights(folder)) choices.push_back(choice_of(folder, "the result of the run before"));
  return choices;
}

bool has_base_name(const RunConfig& config, const std::optional<ResultRecord>& record) {
  if (!holds_adapter(config.output_dir)) return record && record->base_name == hash_of(config.base_model);
  const fs::path file = saved_file(config.output_dir, kAdapterConfigFile);
  if (!path_exists(file)) return true;  // Opening the adapter says what is wrong.
  const Json adapter = read_json(file);
  const std::string name = JsonField(adapter, file)["base_model_name_or_path"].string_or("");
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

/// The adapter may have been trained again since, or have come from the Hub.
bool began_with(const ResultRecord& record, const RunConfig& config) {
  if (!record.start) return false;
  const std::string weights = StartingAdapter::weights_of(config.lora_model_dir);
  return weights.empty() || weights.starts_with(record.start->weights) ||
         StartingAdapter::place_of(config.lora_model_dir, config.output_dir) == record.start->place;
}

/// Whether the config or the command line names an adapter that wins over whatever `output_dir` holds.
bool names_adapter(const RunConfig& config) {
  const fs::path& key = config.lora_model_dir;
  if (config.is_overridden("lora_model_dir")) return true;
  return !key.empty() && lies_within(key, config.output_dir) && !is_same_folder(key, config.output_dir);
}

/// A checkpoint or a merged model of this run, which has any starting adapter in it already.
bool names_whole_model(const RunConfig& config) {
  return config.is_overridden("base_model") && !config.is_overridden("lora_model_dir") &&
         lies_within(config.base_model, config.output_dir);
}

}  // namespace

RunConfig with_result(RunConfig config, Purpose purpose, Observer& observer) {
  const fs::path& folder = config.output_dir;
  // A tokenizer is also made for the run to come, so what is in doubt is left out rather than refused.
  const bool must_choose = purpose != Purpose::Tokenize;
  if (names_whole_model(config)) return without_adapter(std::move(config));
  if (names_adapter(config)) return config;
  if (has_unfinished_run(folder)) {
    std::vector<std::string> choices = choices_in(folder);
    if (choices.empty() || !must_choose) return config;
    refuse_to_guess(config, purpose, "the last run here has not finished", std::move(choices));
  }
  if (!holds_weights(folder)) return config;

  const std::optional<ResultRecord> record = record_in(folder);
  const bool is_sound = record || !has_manifest(folder);  // If not, opening it says what is wrong.
  if (!config.lora_model_dir.empty() && !is_same_folder(config.lora_model_dir, folder) && is_sound) {
    if (record ? !began_with(*record, config) : !must_choose) return config;
    if (!record) {
      refuse_to_guess(config, purpose, "holds weights that do not say whether they were trained from `lora_model_dir`",
                      {choice_of(folder, "those")});
    }
  }
  if (!must_choose && !has_base_name(config, record)) return config;
  if (must_choose && purpose != Purpose::Ship && is_sound && !has_base(config, record, observer)) {
    if (!config.is_overridden("base_model")) {
      refuse_to_guess(config, purpose, "holds weights that were trained from another model than `base_model`",
                      {choice_of(folder, "those")});
    }
    observer.on_notice(fmt::format("the result in {} is left out, since it was trained from another model than {}",
                                   folder.string(), config.base_model));
    return without_adapter(std::move(config));
  }
  if (holds_adapter(folder)) {
    config.lora_model_dir = folder;
    return config;
  }
  config.base_model = folder;
  config.revision.clear();
  config.lora_model_dir.clear();
  if (!config.is_overridden("model_config")) config.model_changes.clear();  // Its config.json has those of training.
  if (!config.is_overridden("load_in_4bit") && !config.is_overridden("load_in_8bit")) config.quantization = {};
  return config;
}

RunConfig without_adapter(RunConfig config) {
  config.lora_model_dir.clear();
  return config;
}

fs::path find_starting_adapter(const StartingAdapter& start, const RunConfig& config) {
  std::vector<fs::path> candidates = subfolders_named(config.output_dir, kPreviousRun);
  if (!config.lora_model_dir.empty()) candidates.insert(candidates.begin(), config.lora_model_dir);
  std::error_code unreadable;
  for (const auto& beside : fs::directory_iterator(with_parent(config.output_dir).parent_path(), unreadable)) {
    if (StartingAdapter::place_of(beside, config.output_dir) == start.place) candidates.push_back(beside.path());
  }
  const auto found = std::ranges::find_if(candidates, [&](const fs::path& folder) {
    const std::string weights = StartingAdapter::weights_of(folder);
    return !weights.empty() && weights.starts_with(start.weights);
  });
  return found == candidates.end() ? fs::path() : *found;
}

}  // namespace burnish
