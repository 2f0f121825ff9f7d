#include <algorithm>
#include <utility>

#include "burnish/commands.h"
#include "core/error.h"
#include "data/report.h"
#include "data/source.h"
#include "io/notices.h"
#include "platform/glob.h"
#include "results/model_source.h"
#include "run/sample_text.h"
#include "session/run_data.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// The data of a model that Burnish cannot train can still be checked, against its tokenizer alone.
ModelConfig read_model_or_nothing(const std::filesystem::path& folder, const RunConfig& config, const Notify& notify) {
  try {
    return read_model_config(folder, config.model_changes);
  } catch (const InputError& error) {
    notify(fmt::format("training will refuse this model: {}", error.what()));
    return {};
  }
}

/// The user's files that the command reads or that belong with them, other than the config.
std::vector<fs::path> input_files(const RunConfig& config, const fs::path& model) {
  std::vector<fs::path> files;
  for (const std::string& name : files_below(model, 0)) {
    const bool is_models = name.ends_with(".json") || name.ends_with(".jinja") || name.ends_with(".safetensors");
    if (is_models) files.push_back(model / name);
  }
  if (config.tokenizer.chat_template) files.emplace_back(config.tokenizer.chat_template->name);
  for (const auto* datasets : {&config.datasets, &config.test_datasets}) {
    for (const DatasetOptions& dataset : *datasets) {
      std::ranges::move(local_files_of(dataset), std::back_inserter(files));
      const ChatFormat* chat = dataset.chat();
      if (chat != nullptr && chat->chat_template) files.emplace_back(chat->chat_template->name);
    }
  }
  return files;
}

void check_dump_path(const fs::path& path, const ConfigSource& source, const RunConfig& config, const fs::path& model) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !path.has_filename())
    refuse("--dump {}: this is a folder; name a file, such as {}", path.string(), (path / "tokens.jsonl").string());
  for (fs::path above = path.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (path_exists(above) && !fs::is_directory(above, ignored))
      refuse("--dump {}: {} is not a folder; name another place", path.string(), above.string());
  }
  if (!fs::is_regular_file(path, ignored)) return;
  std::vector<fs::path> inputs = input_files(config, model);
  inputs.push_back(source.file);
  for (const fs::path& input : inputs) {
    if (fs::equivalent(path, input, ignored))
      refuse("--dump {}: this would overwrite {}, an input of the run; name another file", path.string(),
             input.string());
  }
}

void append_list(std::string& text, std::span<const int32_t> values) {
  text += '[';
  for (size_t i = 0; i < values.size(); ++i) text.append(i == 0 ? "" : ",").append(std::to_string(values[i]));
  text += ']';
}

void append_images(std::string& text, const Images& images) {
  if (images.empty()) return;
  Json::Array places;
  for (const PlacedImage& image : images.all)
    places.emplace_back(
        Json::Object{{"first", image.first}, {"rows", image.grid.rows}, {"columns", image.grid.columns}});
  text += ",\"images\":" + Json(std::move(places)).dump();
}

void dump(const Dataset& samples, const RunConfig& config, OutputFile& file) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  std::string text;
  for (int64_t index = 0; index < samples.size(); ++index) {
    char opening = '{';
    for (const auto& [side, sample] : sequences_of(samples[index], config)) {
      if (!side.empty()) text += fmt::format("{}\"{}\":", std::exchange(opening, ','), side);
      append_list(text += "{\"input_ids\":", sample.input_ids);
      append_list(text += ",\"labels\":", sample.labels);
      append_images(text, sample.images);
      text += '}';
    }
    text += config.preference.has_rated_answers() ? "}\n" : "\n";
    if (text.size() < kPieceBytes && index + 1 < samples.size()) continue;
    file.write(text);
    text.clear();
  }
}

}  // namespace

PreprocessResult preprocess(const ConfigSource& source, const PreprocessOptions& options, Observer& observer) {
  const Notify notify = notices_to(observer);
  ModelSource model(read_run_config(source, notify), Purpose::Train, observer);
  const RunConfig& config = model.config();
  if (!options.dump.empty()) check_dump_path(expand_home(options.dump), source, config, model.base_folder());
  const TokenizerFiles& tokenizer = model.tokenizer();
  ModelConfig model_config = read_model_or_nothing(model.base_folder(), config, notify);
  model.fit_to_tokenizer(model_config);
  const RunData data = load_run_data(config, model, model_config, observer);
  std::vector<int32_t> stop_tokens = model_config.end_tokens;
  if (const std::optional<int32_t> eos = tokenizer.special_id("eos_token")) stop_tokens.push_back(*eos);
  const DatasetSplit split = split_run_data(data, config);
  const std::string report =
      data.prompt_rows ? "" : "\n" + report_on(split, data.batch, tokenizer.tokenizer(), stop_tokens);

  if (!options.dump.empty()) {
    save_file(expand_home(options.dump), [&](OutputFile& file) { dump(data.samples, config, file); });
  }
  return {.audit = data.audit + report,
          .examples = first_examples(data.samples, options.examples, config, tokenizer.tokenizer())};
}

}  // namespace burnish
