#include "data/load.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/error.h"
#include "data/cache_key.h"
#include "data/encode_part.h"
#include "data/sample_cache.h"
#include "io/json_field.h"
#include "text/tokenizer/utf8.h"
#include "text/tool_spelling.h"

namespace burnish {
namespace {

/// It is cached with the samples. A notice does not hold the name that starts it, which may differ in a later run.
Json pack(const PartSummary& summary) {
  Json::Array notices;
  for (const auto& [about, text] : summary.notices)
    notices.emplace_back(Json::Object{{"about", about}, {"text", tokenizer::repair_utf8(text)}});
  Json::Array prompts;
  for (const auto member : PromptCounts::kMembers) prompts.emplace_back(summary.prompts.*member);
  Json::Array variables;
  for (const auto& [setting, rows] : summary.prompts.variables)
    variables.emplace_back(Json::Object{{"name", setting.first}, {"value", setting.second}, {"rows", rows}});
  return Json::Object{{"notices", std::move(notices)},
                      {"prompts", std::move(prompts)},
                      {"variables", std::move(variables)},
                      {"tools", to_json(summary.prompts.tool_habits)}};
}

PartSummary unpack(const Json& packed) {
  const JsonField notes(packed, "the tokenised data");
  PartSummary summary;
  for (const JsonField& notice : notes["notices"].items())
    summary.notices.push_back({static_cast<size_t>(notice["about"].integer()), notice["text"].string()});
  const std::vector<JsonField> prompts = notes["prompts"].items();
  for (size_t i = 0; i < std::size(PromptCounts::kMembers); ++i)
    summary.prompts.*PromptCounts::kMembers[i] = prompts.at(i).integer();
  for (const JsonField& one : notes["variables"].items())
    summary.prompts.variables[{one["name"].string(), one["value"].string()}] = one["rows"].integer();
  for (const JsonField& habit : notes["tools"].items()) summary.prompts.tool_habits.insert(habit.string());
  return summary;
}

void add_file(const std::shared_ptr<const SampleFile>& file, LoadedData& data) {
  data.samples.append(file);
  for (const SampleRecord& record : file->records()) {
    if (record.is_kept()) continue;
    data.audit.dropped[record.fate].add(file->origin(record).text());
    if (record.fate == Fate::TooLong && record.images > 0) data.audit.drops_images = true;
    data.audit.longest_dropped = std::max(data.audit.longest_dropped, record.sequence_length());
  }
}

class Loader {
 public:
  Loader(const DataOptions& options, const TokenizerFiles& tokenizer, const Notify& notify, const DataStorage& storage)
      : options_(options),
        tokenizer_(tokenizer),
        notify_(notify),
        hub_(storage.hub),
        tokenizer_key_(tokenizer),
        cache_(storage.cache, notify),
        progress_(storage.progress, storage.between_reports) {}

  void add(const DatasetOptions& dataset, LoadedData& data) {
    const EncoderContext context{tokenizer_, options_, dataset.source, notify_, dataset.may_drop};
    const RowEncoder encode = make_row_encoder(dataset.format, context);
    PromptCounts& prompts = data.prompts.emplace_back();
    for (DataPart& part : find_data(dataset, hub_, notify_)) {
      std::vector<std::string> names;
      std::vector<RowImages> images;
      names.reserve(part.files.size() + 1);
      for (DataFile& file : part.files) {
        file.may_be_western = options_.reads_as_format_1;
        names.push_back(file.name);
        images.emplace_back(file.path, options_);
      }
      names.push_back(dataset.source);
      const std::string key = cache_key(part, dataset, options_, tokenizer_key_);
      const auto file = cache_.samples(
          key, names,
          [&](OutputFile& out) {
            SampleWriter writer(out, key);
            const PartSummary summary = encode_part(part, dataset, encode, images, context, writer, progress_);
            if (cache_key(part, dataset, options_, tokenizer_key_) != key)
              refuse("{}: the data changed while it was read; run again once it is written", dataset.source);
            writer.finish(pack(summary));
          },
          [&](const SampleFile& samples) { return has_current_images(samples, images, options_.threads); });
      const PartSummary summary = unpack(file->notes());
      for (const auto& [about, text] : summary.notices) notify_(names.at(about) + text);
      prompts += summary.prompts;
      prompts.revised += part.passes_over_files || tokenizer_.tokenizer().prefixes_special_tokens() ? 1 : 0;
      add_file(with_image_source(file, std::move(images)), data);
      data.entry_of_part.push_back(data.prompts.size() - 1);
    }
  }

 private:
  const DataOptions& options_;
  const TokenizerFiles& tokenizer_;
  const Notify& notify_;
  const HubSettings& hub_;
  TokenizerKey tokenizer_key_;
  SampleCache cache_;
  RowProgress progress_;
};

void count_kept(const Dataset& samples, Audit& audit) {
  audit.kept = samples.size();
  audit.truncated = audit.longest = audit.images = 0;
  audit.tokens = samples.tokens();
  audit.trained_tokens = samples.trained_tokens();
  for (int64_t index = 0; index < samples.size(); ++index) {
    audit.truncated += samples.record(index).fate == Fate::Truncated ? 1 : 0;
    audit.images += samples.record(index).images;
    audit.longest = std::max(audit.longest, samples.record(index).sequence_length());
  }
}

}  // namespace

void LoadedData::drop(std::span<const Repeat> repeats, Fate fate) {
  std::vector<bool> is_dropped(samples.size());
  for (const Repeat& repeat : repeats) {
    is_dropped[repeat.index] = true;
    audit.dropped[fate].add(samples.origin(repeat.index).text());
  }
  std::vector<int64_t> kept;
  for (int64_t index = 0; index < samples.size(); ++index) {
    if (!is_dropped[index]) kept.push_back(index);
  }
  samples = samples.select(kept);
  count_kept(samples, audit);
}

int64_t start_of_today() {
  using namespace std::chrono;
  return system_clock::to_time_t(floor<days>(system_clock::now()));
}

LoadedData load_data(std::span<const DatasetOptions> datasets, DataOptions options, const TokenizerFiles& tokenizer,
                     const Notify& notify, const DataStorage& storage) {
  if (options.sequence_len < 1) refuse("`sequence_len` is {}; make it positive", options.sequence_len);
  if (!options.template_time) options.template_time = start_of_today();
  LoadedData data;
  data.audit.sequence_len = options.longest_kept();
  data.audit.min_sample_len = options.min_sample_len;
  Loader loader(options, tokenizer, notify, storage);
  for (const DatasetOptions& dataset : datasets) loader.add(dataset, data);
  count_kept(data.samples, data.audit);
  if (options.deduplicate) data.drop(find_duplicates(data.samples), Fate::Duplicate);
  if (data.samples.empty()) refuse("no sample is left: {}", data.audit.summary());
  return data;
}

}  // namespace burnish
