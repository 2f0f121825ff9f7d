#include "data/encode_part.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
#include "io/columnar.h"

namespace burnish {
namespace {

// The threads encode this much before their results are filed in order. It bounds the memory in between.
constexpr size_t kRowsAtOnce = 2048;
constexpr size_t kBytesAtOnce = size_t{8} << 20;

std::vector<std::string> with_answers(std::vector<std::string> columns, const AnswerColumns& answers) {
  columns.push_back(answers.first());
  columns.push_back(answers.is_paired ? answers.field_rejected : answers.field_label);
  return columns;
}

/// The columns that a format may read, by which a table's header is found.
std::vector<std::string> columns_of(const RowFormat& format) {
  if (const auto* chat = std::get_if<ChatFormat>(&format))
    return {chat->field_messages, chat->field_tools, chat->field_system};
  if (const auto* own = std::get_if<InstructionFormat>(&format)) {
    return {own->field_instruction, own->field_input, own->field_output, own->field_system};
  }
  if (const auto* pair = std::get_if<PromptCompletionFormat>(&format))
    return {pair->field_prompt, pair->field_completion};
  if (const auto* completion = std::get_if<CompletionFormat>(&format)) return {completion->field};
  if (const auto* own = std::get_if<ChatPreferenceFormat>(&format))
    return with_answers(columns_of(own->chat), own->answers);
  if (const auto* own = std::get_if<TextPreferenceFormat>(&format)) {
    std::vector<std::string> columns = with_answers(own->field_prompt, own->answers);
    columns.push_back(own->field_system);
    return columns;
  }
  if (const auto* any = std::get_if<AnyPreferenceFormat>(&format))
    return with_answers({"prompt", "system", "tools"}, any->answers);
  return {"messages", "conversations", "tools",      "system", "instruction", "input",
          "output",   "prompt",        "completion", "text",   "input_ids",   "labels"};
}

/// Which columns the row has, for a message that says that one is missing.
std::string list_columns(const Json::Object& row) {
  constexpr size_t kMostNames = 8;
  constexpr size_t kLongestName = 40;
  std::string names;
  for (size_t i = 0; i < std::min(row.size(), kMostNames); ++i) {
    names += fmt::format("{}`{}`", i > 0 ? ", " : "", row[i].first.substr(0, kLongestName));
  }
  return row.empty() ? "" : fmt::format(" (the row has {}{})", names, row.size() > kMostNames ? " and more" : "");
}

EncodedRow encode_row(RawRow& raw, const std::string& file, const RowEncoder& encode) {
  const Json row = raw.columns.is_null() ? parse_json(raw.text, file, raw.line) : std::move(raw.columns);
  const std::string place = fmt::format("{}:{}", file, raw.line);
  const auto* columns = row.get_if<Json::Object>();
  if (columns == nullptr) {
    refuse("{}: a row must be a JSON object, but is {}; write it as {{\"column\": value}}", place, row.kind());
  }
  try {
    return encode(JsonField(row, place));
  } catch (const InputError& error) {
    std::string message = error.what();
    if (!message.starts_with(place + ": ")) message = place + ": " + message;  // Templates do not know the row.
    if (message.ends_with("but is null")) message += "; fill it in, or remove the row";
    if (message.ends_with("but is an object") && raw.text.find(kNotUtf8Mark) != std::string_view::npos)
      message += ", as bytes that are not UTF-8 are here; store the column as UTF-8 text";
    const size_t missing = message.find("` is missing", place.size());
    const bool is_column = missing != std::string::npos && message.find_first_of(".[", place.size()) > missing;
    throw InputError(message + (is_column ? list_columns(*columns) : ""));
  }
}

/// `sample` may be cut to fit.
Fate judge(Sample& sample, const DataOptions& options) {
  const bool is_long = sample.length() > options.sequence_len;
  const Sample cut =
      is_long ? Sample{sample.input_ids.first(options.sequence_len), sample.labels.first(options.sequence_len)}
              : sample;
  if (cut.length() < options.min_sample_len) return Fate::TooShort;
  if (sample.trained_tokens() == 0) return Fate::NothingToTrain;
  if (!is_long) return Fate::Kept;
  if (options.excess_length_strategy != ExcessLength::Truncate || cut.trained_tokens() == 0) return Fate::TooLong;
  sample = cut;
  return Fate::Truncated;
}

class PartEncoder {
 public:
  PartEncoder(const DataPart& part, const RowEncoder& encode, const EncoderContext& context, SampleWriter& writer)
      : part_(part), encode_(encode), context_(context), writer_(writer) {}

  std::vector<std::string> run(const DatasetOptions& dataset) && {
    const std::vector<std::string> columns = columns_of(dataset.format);
    std::optional<int64_t> total;
    const RowSelection selection(part_.split, dataset, [&] {
      total = 0;
      for (const DataFile& file : part_.files) *total += count_rows(file, columns);
      return *total;
    });
    for (; file_ < std::ssize(part_.files) && seen_ < selection.end(); ++file_) {
      RowFile rows(part_.files[file_], columns, [this](const std::string& text) { notices_.push_back(text); });
      for (std::vector<Work> batch; !(batch = read_some(rows, selection)).empty();) encode_all(batch);
    }
    if (encoded_ == 0 && total.value_or(seen_) == 0 && file_ == std::ssize(part_.files)) {
      refuse("{}: there are no rows; check that it is the right file", part_.files.front().name);
    }
    if (encoded_ == 0) {
      refuse("{}: {} selects none of the {}rows; widen it", context_.source,
             dataset.shards > 1 ? "`shards`" : fmt::format("`split: {}`", dataset.split),
             total || seen_ < selection.end() ? fmt::format("{} ", total.value_or(seen_)) : "");
    }
    report_warnings();
    return std::move(notices_);
  }

 private:
  struct Warning {
    std::string first;
    int64_t rows = 0;
  };

  struct Work {
    RawRow row;
    EncodedRow encoded;
    std::exception_ptr error;
  };

  const std::string& file_name() const { return part_.files[file_].name; }

  /// A fault in reading takes its place behind the rows before it.
  std::vector<Work> read_some(RowFile& rows, const RowSelection& selection) {
    std::vector<Work> batch;
    try {
      for (size_t bytes = 0; batch.size() < kRowsAtOnce && bytes < kBytesAtOnce && seen_ < selection.end();) {
        std::optional<RawRow> row = rows.next();
        if (!row) break;
        if (!selection.has(seen_++)) continue;
        bytes += row->text.size();
        batch.push_back({.row = std::move(*row)});
      }
    } catch (const InputError&) {
      batch.push_back({.error = std::current_exception()});
    }
    return batch;
  }

  /// Every row up to the first that fails is encoded, so that the error does not depend on the threads' timing.
  void encode_all(std::vector<Work>& batch) {
    std::atomic<int64_t> failed = std::ssize(batch);
    for_each_in_parallel(std::ssize(batch), context_.options.threads, [&](int64_t index) {
      Work& work = batch[index];
      if (index > failed || work.error) return;
      try {
        work.encoded = encode_row(work.row, file_name(), encode_);
      } catch (...) {
        work.error = std::current_exception();
        failed = index;
      }
    });
    for (Work& work : batch) {
      if (work.error) std::rethrow_exception(work.error);
      add_row(work.encoded, work.row.line);
    }
  }

  void warn(const std::string& text, int64_t line) {
    Warning& warning = warnings_[text];
    if (warning.rows++ == 0) warning.first = fmt::format("{}:{}", file_name(), line);
  }

  void add_row(EncodedRow& row, int64_t line) {
    ++encoded_;
    std::ranges::sort(row.warnings);
    row.warnings.erase(std::unique(row.warnings.begin(), row.warnings.end()), row.warnings.end());
    for (const std::string& text : row.warnings) warn(text, line);
    for (const std::string& setting : row.idle_settings) ++idle_rows_[setting];
    if (row.kind == EncodedRow::Kind::Pair) return add_pair(row.samples.at(0).view(), row.samples.at(1).view(), line);
    for (const SampleTokens& tokens : row.samples) {
      Sample sample = tokens.view();
      check_sample(sample, line);
      const Fate fate = judge(sample, context_.options);
      if (row.kind == EncodedRow::Kind::Rejected) sample.rejected_length = sample.length();
      writer_.add(sample, fate, file_, line);
    }
  }

  /// Each side must fit by itself, and the pair shares the fate of its worse side.
  void add_pair(Sample chosen, Sample rejected, int64_t line) {
    SampleTokens joined;
    Fate fate = Fate::Kept;
    const bool differed = !std::ranges::equal(chosen.input_ids, rejected.input_ids);
    for (Sample* side : {&chosen, &rejected}) {
      check_sample(*side, line);
      fate = std::max(fate, judge(*side, context_.options));
      joined.input_ids.insert(joined.input_ids.end(), side->input_ids.begin(), side->input_ids.end());
      joined.labels.insert(joined.labels.end(), side->labels.begin(), side->labels.end());
    }
    if (differed && std::ranges::equal(chosen.input_ids, rejected.input_ids))
      warn("the two answers differ only beyond `sequence_len`, so the cut row shows no preference", line);
    writer_.add({joined.input_ids, joined.labels, rejected.length()}, fate, file_, line);
  }

  void check_sample(Sample sample, int64_t line) const {
    const int64_t id_end = context_.id_end();
    const auto beyond = std::ranges::find_if(sample.input_ids, [&](int32_t id) { return id >= id_end; });
    if (beyond != sample.input_ids.end()) {
      refuse("{}:{}: the token {} has id {}, but the model has only {} embeddings; remove it from the data",
             file_name(), line, context_.files.tokenizer().token(*beyond), *beyond, id_end);
    }
    const DataOptions& options = context_.options;
    if (sample.length() > options.sequence_len && options.excess_length_strategy == ExcessLength::Raise) {
      refuse(
          "{}:{}: the sample has {} tokens, and `sequence_len` is {}; raise that, or change `excess_length_strategy`",
          file_name(), line, sample.length(), options.sequence_len);
    }
  }

  void report_warnings() {
    for (const auto& [text, warning] : warnings_) {
      const std::string others = warning.rows > 1 ? fmt::format(" and {} more", warning.rows - 1) : "";
      notices_.push_back(fmt::format("{}{}: {}", warning.first, others, text));
    }
    for (const auto& [setting, rows] : idle_rows_) {
      if (rows < encoded_) continue;
      notices_.push_back(fmt::format("{}: {} matches nothing in the data; check the name", context_.source, setting));
    }
  }

  const DataPart& part_;
  const RowEncoder& encode_;
  const EncoderContext& context_;
  SampleWriter& writer_;
  int32_t file_ = 0;
  int64_t seen_ = 0;  ///< Rows, selected or not.
  int64_t encoded_ = 0;
  std::vector<std::string> notices_;
  std::map<std::string, Warning> warnings_;
  std::map<std::string, int64_t> idle_rows_;  ///< For each setting, the rows in which it matches nothing.
};

}  // namespace

std::vector<std::string> encode_part(const DataPart& part, const DatasetOptions& dataset, const RowEncoder& encode,
                                     const EncoderContext& context, SampleWriter& writer) {
  return PartEncoder(part, encode, context, writer).run(dataset);
}

}  // namespace burnish
