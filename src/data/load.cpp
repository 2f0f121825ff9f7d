#include "data/load.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/error.h"
#include "data/cache_key.h"
#include "data/duplicates.h"
#include "data/encode_part.h"
#include "data/sample_cache.h"
#include "io/json_field.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// Notices are cached with the samples. Each starts with one of `names`, which may differ in a later run, and so is
/// kept as that name's index and the rest.
Json pack_notices(const std::vector<std::string>& notices, const std::vector<std::string>& names) {
  Json::Array packed;
  for (const std::string& notice : notices) {
    const auto name =
        std::ranges::find_if(names, [&](const std::string& each) { return notice.starts_with(each + ':'); });
    if (name == names.end()) fail("a notice does not say what it is about: {}", notice);
    packed.emplace_back(
        Json::Object{{"about", name - names.begin()}, {"text", tokenizer::repair_utf8(notice.substr(name->size()))}});
  }
  return packed;
}

void give_notices(const Json& packed, const std::vector<std::string>& names, const Notify& notify) {
  for (const JsonField& notice : JsonField(packed, "the tokenised data").items()) {
    notify(names.at(notice["about"].integer()) + notice["text"].string());
  }
}

void add_file(const std::shared_ptr<const SampleFile>& file, LoadedData& data) {
  data.samples.append(file);
  for (const SampleRecord& record : file->records()) {
    if (record.is_kept()) continue;
    data.audit.dropped[record.fate].add(file->origin(record).text());
    data.audit.longest_dropped = std::max(data.audit.longest_dropped, record.sequence_length());
  }
}

void add_dataset(const DatasetOptions& dataset, const EncoderContext& context, const DataStorage& storage,
                 LoadedData& data) {
  const RowEncoder encode =
      std::visit([&](const auto& format) { return make_encoder(format, context); }, dataset.format);
  for (const DataPart& part : find_data(dataset, storage.hub, context.notify)) {
    std::vector<std::string> names;
    names.reserve(part.files.size() + 1);
    for (const DataFile& file : part.files) names.push_back(file.name);
    names.push_back(dataset.source);
    const std::string key = cache_key(part, dataset, context.options, context.files);
    const auto write = [&](OutputFile& out) {
      SampleWriter writer(out, key);
      const std::vector<std::string> notices = encode_part(part, dataset, encode, context, writer);
      if (cache_key(part, dataset, context.options, context.files) != key) {
        refuse("{}: the data changed while it was read; run again once it is written", dataset.source);
      }
      writer.finish(pack_notices(notices, names));
    };
    const auto file = cached_samples(storage.cache, key, names, write, context.notify);
    give_notices(file->notes(), names, context.notify);
    add_file(file, data);
  }
}

void drop_duplicates(LoadedData& data) {
  std::vector<bool> repeats(data.samples.size());
  for (const Repeat& repeat : find_duplicates(data.samples)) {
    repeats[repeat.index] = true;
    data.audit.dropped[Fate::Duplicate].add(data.samples.origin(repeat.index).text());
  }
  std::vector<int64_t> kept;
  for (int64_t index = 0; index < data.samples.size(); ++index) {
    if (!repeats[index]) kept.push_back(index);
  }
  data.samples = data.samples.select(kept);
}

void count_kept(const Dataset& samples, Audit& audit) {
  audit.kept = samples.size();
  audit.tokens = samples.tokens();
  audit.trained_tokens = samples.trained_tokens();
  for (int64_t index = 0; index < samples.size(); ++index) {
    audit.truncated += samples.record(index).fate == Fate::Truncated ? 1 : 0;
    audit.longest = std::max(audit.longest, samples.record(index).sequence_length());
  }
}

}  // namespace

int64_t start_of_today() {
  using namespace std::chrono;
  return system_clock::to_time_t(floor<days>(system_clock::now()));
}

LoadedData load_data(std::span<const DatasetOptions> datasets, DataOptions options, const TokenizerFiles& tokenizer,
                     const Notify& notify, const DataStorage& storage) {
  if (options.sequence_len < 1) refuse("`sequence_len` is {}; make it positive", options.sequence_len);
  if (!options.template_time) options.template_time = start_of_today();
  LoadedData data;
  data.audit.sequence_len = options.sequence_len;
  data.audit.min_sample_len = options.min_sample_len;
  for (const DatasetOptions& dataset : datasets) {
    add_dataset(dataset, {.files = tokenizer, .options = options, .source = dataset.source, .notify = notify}, storage,
                data);
  }
  if (options.deduplicate) drop_duplicates(data);
  count_kept(data.samples, data.audit);
  if (data.samples.empty()) refuse("no sample is left: {}", data.audit.summary());
  return data;
}

}  // namespace burnish
