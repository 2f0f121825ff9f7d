#include "engine/run_data.h"

#include <numeric>

#include "core/error.h"
#include "data/load.h"
#include "data/sample_cache.h"
#include "engine/notices.h"

namespace burnish {
namespace {

DatasetSplit hold_out(Dataset samples, const RunConfig& config) {
  if (config.shuffle_before_split)
    return split_for_validation(std::move(samples), config.val_set_size, config.batch.seed);
  const int64_t kept = split_for_validation(samples, config.val_set_size, 0).train.size();
  std::vector<int64_t> order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  return {samples.select(std::span(order).first(kept)), samples.select(std::span(order).subspan(kept))};
}

void note_unsaved_templates(const RunConfig& config, const TokenizerFiles& tokenizer, const Notify& notify) {
  const std::optional<TemplateSource> saved = dataset_template(config, tokenizer);
  if (!saved) return;
  for (const DatasetOptions& dataset : config.datasets) {
    const ChatFormat* chat = dataset.chat();
    if (chat == nullptr) continue;
    const TemplateSource* used =
        tokenizer.yields_to(chat->chat_template) ? &*chat->chat_template : tokenizer.chat_template();
    if (used == nullptr || used->text == saved->text) continue;
    notify(fmt::format("{}: this data set's chat template is not saved with the adapter, which gets only {}",
                       dataset.source, saved->name));
  }
}

}  // namespace

RunData load_run_data(const RunConfig& config, const TokenizerFiles& tokenizer, int64_t vocabulary,
                      Observer& observer) {
  const Notify notify = notices_to(observer);
  config.require("datasets", "[{path: data.jsonl, type: chat_template}]");
  note_unsaved_templates(config, tokenizer, notify);
  DataOptions options = config.data;
  options.vocabulary_size = vocabulary;
  const std::filesystem::path& prepared = config.dataset_prepared_path;
  const DataStorage storage{.hub = hub_settings_for(observer),
                            .cache = prepared.empty() ? default_sample_cache() : prepared};
  LoadedData loaded = load_data(config.datasets, options, tokenizer, notify, storage);
  RunData data{.samples = std::move(loaded.samples), .audit = "Data: " + loaded.audit.summary()};
  if (!config.test_datasets.empty()) {
    LoadedData test = load_data(config.test_datasets, options, tokenizer, notify, storage);
    data.test_samples = std::move(test.samples);
    data.audit += "\nTest data: " + test.audit.summary();
  }
  return data;
}

DatasetSplit split_run_data(RunData data, const RunConfig& config) {
  if (config.val_set_size == 0) return {std::move(data.samples), std::move(data.test_samples)};
  try {
    return hold_out(std::move(data.samples), config);
  } catch (const InputError& error) {
    refuse("{}: {}", config.place_of("val_set_size"), error.what());
  }
}

std::optional<TemplateSource> dataset_template(const RunConfig& config, const TokenizerFiles& tokenizer) {
  for (const DatasetOptions& dataset : config.datasets) {
    const ChatFormat* chat = dataset.chat();
    if (chat != nullptr && tokenizer.yields_to(chat->chat_template)) return chat->chat_template;
  }
  return std::nullopt;
}

}  // namespace burnish
