#include "session/run_data.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "core/error.h"
#include "data/held_out.h"
#include "data/load.h"
#include "data/sample_cache.h"
#include "data/sight.h"
#include "data/source.h"
#include "io/notices.h"
#include "session/prompt_rows.h"
#include "session/run_model.h"

namespace burnish {
namespace {

int64_t revised_rows_of(const LoadedData& data) {
  int64_t rows = 0;
  for (const PromptCounts& counts : data.prompts) rows += counts.revised;
  return rows;
}

RunData load_with(const RunConfig& config, const TokenizerFiles& tokenizer, const ModelConfig& model,
                  std::shared_ptr<const Sight> sight, Observer& observer, const DataHistory& history) {
  const Notify notify = notices_to(observer);
  config.require("datasets", "[{path: data.jsonl, type: chat_template}]");
  DataOptions options = config.data;
  options.vocabulary_size = model.decoder.vocabulary;
  options.sight = std::move(sight);
  options.template_time = history.template_time;
  options.reads_as_format_1 = history.reads_as_format_1;
  options.memory_limit = config.device.memory_limit;
  const bool stretches = config.settings.find("sequence_len") == nullptr && !options.reads_as_format_1;
  if (stretches) options.stretched_len = model.max_positions;
  const std::filesystem::path& prepared = config.dataset_prepared_path;
  const DataStorage storage{.hub = hub_settings_for(observer),
                            .cache = prepared.empty() ? default_sample_cache() : prepared,
                            .progress = [&](const std::string& line) { observer.on_status(line); }};

  const auto prompts =
      config.preference.is_online() ? std::make_shared<PromptRows>(config, tokenizer, observer) : nullptr;
  const auto load = [&](bool is_for_evaluation) {
    const std::vector<DatasetOptions> entries = entries_of(config, is_for_evaluation);
    return prompts ? prompts->load(entries, options) : load_data(entries, options, tokenizer, notify, storage);
  };

  const LoadedData training = load(false);
  RunData data{.samples = training.samples,
               .audit = "Data: " + training.audit.summary(),
               .prompts = training.prompts,
               .revised_rows = revised_rows_of(training),
               .batch = config.batch,
               .reads_as_format_1 = history.reads_as_format_1,
               .prompt_rows = prompts};
  data.batch.sequence_len = std::max(options.sequence_len, training.audit.longest);
  if (config.test_datasets.empty()) return data;

  LoadedData test = load(true);
  if (!options.reads_as_format_1) drop_trained_samples(test, config.test_datasets, data.samples, config.datasets);
  data.test_samples = test.samples;
  data.audit += "\nTest data: " + test.audit.summary();
  data.revised_rows += revised_rows_of(test);
  data.batch.sequence_len = std::max(data.batch.sequence_len, test.audit.longest);
  return data;
}

}  // namespace

std::vector<DatasetOptions> entries_of(const RunConfig& config, bool is_for_evaluation) {
  std::set<std::filesystem::path> tested;
  for (const DatasetOptions& test : config.test_datasets) {
    if (!is_for_evaluation) std::ranges::move(named_files_of(test), std::inserter(tested, tested.end()));
  }
  std::vector<DatasetOptions> entries = is_for_evaluation ? config.test_datasets : config.datasets;
  for (DatasetOptions& entry : entries) {
    entry.passed_over = {config.output_dir};
    if (tested.empty()) continue;
    for (const std::filesystem::path& file : local_files_of(entry)) {
      if (std::error_code ignored; tested.contains(std::filesystem::canonical(file, ignored)))
        entry.passed_over.push_back(file);
    }
  }
  return entries;
}

std::shared_ptr<const Sight> sight_of(const RunConfig& config, const ModelSource& source, const ModelConfig& model) {
  return model.multimodal ? std::make_shared<Sight>(source.base_folder(), config.data.images) : nullptr;
}

RunData load_run_data(const RunConfig& config, ModelSource& source, const ModelConfig& model, Observer& observer,
                      const DataHistory& history) {
  return load_with(config, source.tokenizer(), model, sight_of(config, source, model), observer, history);
}

RunData load_run_data(const RunConfig& config, RunModel& model, Observer& observer, const DataHistory& history) {
  RunData data = load_run_data(config, model.source(), model.config(), observer, history);
  if (data.largest_image() > 0) model.see_images(config.data.images);
  return data;
}

RunData load_run_data(const RunConfig& config, const TokenizerFiles& tokenizer, const ModelConfig& model,
                      Observer& observer, const DataHistory& history) {
  return load_with(config, tokenizer, model, nullptr, observer, history);
}

DatasetSplit split_run_data(RunData data, const RunConfig& config) {
  if (config.val_set_size == 0) return {std::move(data.samples), std::move(data.test_samples)};
  try {
    const auto seed = config.shuffle_before_split ? std::optional<uint64_t>(config.batch.seed) : std::nullopt;
    return split_for_validation(std::move(data.samples), config.val_set_size, seed, data.reads_as_format_1);
  } catch (const InputError& error) {
    refuse_at(config.place_of("val_set_size"), error);
  }
}

}  // namespace burnish
