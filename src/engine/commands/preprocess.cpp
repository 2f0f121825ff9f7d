#include <algorithm>

#include "burnish/commands.h"
#include "core/error.h"
#include "data/report.h"
#include "engine/notices.h"
#include "engine/run_data.h"
#include "engine/run_model.h"

namespace burnish {
namespace {

/// The data of a model that Burnish cannot train can still be checked, against its tokenizer alone.
ModelConfig read_model_or_nothing(const std::filesystem::path& folder, const RunConfig& config, const Notify& notify) {
  try {
    return read_model_config(folder, config.model_changes);
  } catch (const InputError& error) {
    notify(fmt::format("training will refuse this model: {}", error.what()));
    return {};
  }
}

void append_list(std::string& text, std::span<const int32_t> values) {
  text += '[';
  for (size_t i = 0; i < values.size(); ++i) text.append(i == 0 ? "" : ",").append(std::to_string(values[i]));
  text += ']';
}

void dump(const Dataset& samples, OutputFile& file) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  std::string text;
  for (int64_t index = 0; index < samples.size(); ++index) {
    append_list(text += "{\"input_ids\":", samples[index].input_ids);
    append_list(text += ",\"labels\":", samples[index].labels);
    text += "}\n";
    if (text.size() < kPieceBytes && index + 1 < samples.size()) continue;
    file.write(text);
    text.clear();
  }
}

/// Each piece is what its tokens add to the decoded text: alone, they could lose a leading space.
Example as_example(const Sample& sample, const RowOrigin& origin, const Tokenizer& tokenizer) {
  const auto is_trained = [&](size_t i) { return i > 0 && sample.labels[i] != kMaskedLabel; };
  Example example{.origin = origin.text()};
  std::string before;
  for (size_t end = 1; end <= sample.input_ids.size(); ++end) {
    if (end < sample.input_ids.size() && is_trained(end) == is_trained(end - 1)) continue;
    std::string text = tokenizer.decode(sample.input_ids.first(end));
    example.pieces.push_back({std::string(std::ranges::mismatch(before, text).in2, text.end()), is_trained(end - 1)});
    before = std::move(text);
  }
  return example;
}

}  // namespace

PreprocessResult preprocess(const ConfigSource& source, const PreprocessOptions& options, Observer& observer) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  const ModelFiles model = find_model(config, observer);
  const TokenizerFiles tokenizer(model.folder(), config.tokenizer);
  const ModelConfig model_config = read_model_or_nothing(model.folder(), config, notify);
  const RunData data = load_run_data(config, tokenizer, model_config.decoder.vocabulary, observer);
  std::vector<int32_t> stop_tokens = model_config.end_tokens;
  if (const std::optional<int32_t> eos = tokenizer.special_id("eos_token")) stop_tokens.push_back(*eos);
  const std::string report = report_on(split_run_data(data, config), config.batch, tokenizer.tokenizer(), stop_tokens);

  if (!options.dump.empty()) {
    save_file(expand_home(options.dump), [&](OutputFile& file) { dump(data.samples, file); });
  }
  PreprocessResult result{.audit = data.audit + "\n" + report};
  for (int64_t index = 0; index < std::min(options.examples, data.samples.size()); ++index) {
    result.examples.push_back(as_example(data.samples[index], data.samples.origin(index), tokenizer.tokenizer()));
  }
  return result;
}

}  // namespace burnish
