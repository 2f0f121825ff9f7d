#include "session/prompt_rows.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"
#include "data/sample_file.h"
#include "io/notices.h"
#include "session/joined_images.h"

namespace burnish {
namespace {

constexpr size_t kRowsAtOnce = 256;

std::shared_ptr<const SampleFile> file_of(const RowQuestions& questions, std::span<const PlacedRow> rows) {
  const auto source = std::make_shared<JoinedImages>();
  std::vector<std::string> names;
  const Bytes bytes = Bytes::gather([&](OutputFile& out) {
    SampleWriter writer(out, "");
    for (size_t i = 0; i < rows.size(); ++i) {
      const RowOrigin& origin = rows[i].origin;
      if (names.empty() || names.back() != origin.file) names.push_back(origin.file);
      const std::vector<int32_t> labels(questions.prompts[i].size(), kMaskedLabel);
      std::vector<PlacedImage> images;
      for (const PlacedImage& image : questions.images[i].all)
        images.push_back(source->add({image, questions.images[i].source}));
      writer.add({questions.prompts[i], labels, 0, {images}}, Fate::Kept, narrow<int32_t>(names.size() - 1),
                 origin.line);
    }
    writer.finish({});
  });
  auto file = SampleFile::open(bytes, "", std::move(names));
  if (!file) fail("the prompts do not read back as they were written; check the disk that holds TMPDIR");
  return file->with_source(source);
}

/// A prompt that was cut would ask something else, so none is.
void drop_long_prompts(LoadedData& data, const DataOptions& options) {
  std::vector<Repeat> too_long;
  for (int64_t index = 0; index < data.samples.size(); ++index) {
    const int64_t length = data.samples[index].length();
    if (length <= options.longest_kept()) continue;
    if (options.excess_length_strategy != ExcessLength::Drop) {
      refuse(
          "{}: the prompt has {} tokens, and `sequence_len` is {}; raise that, or set `excess_length_strategy: drop`",
          data.samples.origin(index).text(), length, options.longest_kept());
    }
    too_long.push_back({.index = index});
    data.audit.longest_dropped = std::max(data.audit.longest_dropped, length);
  }
  data.drop(too_long, Fate::TooLong);
}

void drop_short_prompts(LoadedData& data, const DataOptions& options) {
  std::vector<Repeat> too_short;
  for (int64_t index = 0; index < data.samples.size(); ++index) {
    if (data.samples[index].length() < options.min_sample_len) too_short.push_back({.index = index});
  }
  data.audit.min_sample_len = options.min_sample_len;
  data.drop(too_short, Fate::TooShort);
}

/// Rows with one prompt may yet differ in what the rewards read.
std::vector<Repeat> find_equal_rows(const Dataset& samples, const PromptRows& rows) {
  std::set<std::string> seen;
  const auto is_new = [&](int64_t index) { return seen.insert(rows.row_of(samples, index).row.columns.dump()).second; };
  std::vector<Repeat> repeats;
  for (const Repeat repeat : find_duplicates(samples)) {
    is_new(repeat.original);
    if (!is_new(repeat.index)) repeats.push_back(repeat);
  }
  return repeats;
}

}  // namespace

PromptRows::PromptRows(const RunConfig& config, const TokenizerFiles& tokenizer, Observer& observer)
    : tokenizer_(tokenizer),
      observer_(observer),
      settings_(config.settings.json()),
      functions_(observer, config.grpo.function_seconds) {
  for (const std::string& name : config.grpo.tools) {
    functions_.load(name, config.place_of("trl"));
    Json schema = functions_.call("describe", {&name, 1});
    if (const JsonField problem = JsonField(schema, name)["problem"])
      refuse("{}: the tool `{}` {}; change it", config.place_of("trl"), name, problem.string());
    tools_.push_back(std::move(schema));
  }
}

void PromptRows::transform(RowGroup& group, size_t index) {
  const std::string& name = group.dataset.transform;
  functions_.load(name, group.dataset.source);
  for (size_t first = 0; first < group.rows.size(); first += kRowsAtOnce) {
    const std::span rows = std::span(group.rows).subspan(first, std::min(kRowsAtOnce, group.rows.size() - first));
    Json::Array given;
    for (const PlacedRow& row : rows) given.push_back(row.as_given());
    Json request = Json::Object{{"config", settings_}, {"index", index}, {"tokenizer", tokenizer_.folder().string()}};
    request.set("rows", std::move(given));
    const Json json = functions_.call("transform", {&name, 1}, std::move(request));
    const JsonField reply(json, name);
    if (reply["problem"]) {
      refuse("{}: the transform `{}` {}; mend it, or the row",
             reply["row"] ? rows[reply["row"].integer_in(0, std::ssize(rows) - 1)].origin.text() : group.dataset.source,
             name, reply["problem"].string());
    }
    const std::vector<JsonField> results = reply["rows"].items();
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = {results.at(i).json(), rows[i].origin};
  }
}

void PromptRows::prepare(RowGroup& group, size_t index) {
  if (!group.dataset.transform.empty()) transform(group, index);
  // As in TRL, `prompt` goes before the columns that it was made from.
  const auto has_prompt = [](const PlacedRow& row) { return row.columns.find("prompt") != nullptr; };
  if (std::holds_alternative<AnyFormat>(group.dataset.format) && std::ranges::any_of(group.rows, has_prompt))
    group.dataset.format = PromptCompletionFormat{};
  if (tools_.empty()) return;
  const ChatFormat* chat = group.dataset.chat();
  for (PlacedRow& row : group.rows) row.columns.set(chat != nullptr ? chat->field_tools : "tools", tools_);
}

void PromptRows::add(RowGroup group, const DataOptions& options, LoadedData& data) {
  RowQuestions questions = questions_of({&group, 1}, options, tokenizer_, {}, INT32_MAX);
  const auto file = file_of(questions, group.rows);
  data.samples.append(file);
  data.entry_of_part.push_back(data.prompts.size());
  PromptCounts& counts = data.prompts.emplace_back();
  Hasher hasher;
  hasher.add(hash_);
  for (size_t i = 0; i < group.rows.size(); ++i) {
    PromptRow row{std::move(group.rows[i]), std::move(questions.references[i]), questions.kinds[i].chats > 0,
                  datasets_.size()};
    if (!tools_.empty() && !row.is_chat)
      refuse("{}: the prompt is plain text, which has no place for tools; make it a chat", row.row.origin.text());
    if (!row.reference) row.reference = answer_column_of(row.row);
    counts += questions.kinds[i];
    hasher.add(row.row.columns.dump());
    rows_.emplace(&file->records()[i], std::move(row));
  }
  hash_ = hasher.digest();
  datasets_.push_back(std::move(group.dataset));
}

LoadedData PromptRows::load(std::span<const DatasetOptions> datasets, DataOptions options) {
  if (!options.template_time) options.template_time = start_of_today();
  LoadedData data;
  data.audit.sequence_len = options.longest_kept();
  for (size_t index = 0; index < datasets.size(); ++index) {
    RowGroup group{datasets[index], read_rows(datasets[index], hub_settings_for(observer_), notices_to(observer_))};
    if (group.rows.empty()) refuse("{}: there are no rows; check the file and `split`", group.dataset.source);
    prepare(group, index);
    add(std::move(group), options, data);
  }
  samples_.push_back(data.samples);
  drop_long_prompts(data, options);
  drop_short_prompts(data, options);
  if (options.deduplicate) data.drop(find_equal_rows(data.samples, *this), Fate::Duplicate);
  if (data.samples.empty()) refuse("no prompt is left: {}", data.audit.summary());
  return data;
}

std::vector<RowGroup> PromptRows::groups_of(const Dataset& samples) const {
  std::vector<RowGroup> groups;
  for (int64_t index = 0; index < samples.size(); ++index) {
    const PromptRow& row = row_of(samples, index);
    if (index == 0 || row.dataset != row_of(samples, index - 1).dataset) groups.push_back({datasets_[row.dataset], {}});
    groups.back().rows.push_back(row.row);
  }
  return groups;
}

}  // namespace burnish
