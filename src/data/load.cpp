#include "data/load.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
#include "data/row_encoder.h"
#include "data/row_file.h"
#include "data/source.h"

namespace burnish {
namespace {

/// How many rows the threads encode before their results are filed in order. It bounds the memory in between.
constexpr int64_t kRowsAtOnce = 2048;

struct RowResult {
  EncodedRow encoded;
  std::exception_ptr error;
};

EncodedRow encode_row(const RowFile& file, int64_t index, const RowEncoder& encode) {
  const RowOrigin origin = file.origin(index);
  const Json row = parse_json(file.text(index), origin.file, origin.line);
  const std::string place = origin.text();
  if (row.get_if<Json::Object>() == nullptr) {
    refuse("{}: a row must be a JSON object, but is {}; write it as {{\"column\": value}}", place, row.kind());
  }
  try {
    return encode(JsonField(row, place));
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with(place + ": ")) throw;
    refuse("{}: {}", place, error.what());  // The template and the tokenizer do not know the row.
  }
}

/// Every row up to the first that fails has its result, so that the error does not depend on the threads' timing.
std::vector<RowResult> encode_rows(const RowFile& file, RowRange rows, const RowEncoder& encode, int threads) {
  std::vector<RowResult> results(rows.end - rows.first);
  std::atomic<int64_t> failed = std::ssize(results);
  for_each_in_parallel(std::ssize(results), threads, [&](int64_t index) {
    if (index > failed) return;
    try {
      results[index].encoded = encode_row(file, rows.first + index, encode);
    } catch (...) {
      results[index].error = std::current_exception();
      failed = index;
    }
  });
  return results;
}

class Loader {
 public:
  Loader(const DataOptions& options, const TokenizerFiles& files, const Notify& notify)
      : options_(options), files_(files), notify_(notify) {
    data_.audit.sequence_len = options.sequence_len;
    data_.audit.min_sample_len = options.min_sample_len;
  }

  void add(const DatasetOptions& dataset) {
    const EncoderContext context{.files = files_, .options = options_, .source = dataset.source, .notify = notify_};
    const std::vector<std::filesystem::path> paths = find_data_files(dataset);
    const RowEncoder encode =
        std::visit([&](const auto& format) { return make_encoder(format, context); }, dataset.format);
    const std::vector<RowFile> files(paths.begin(), paths.end());
    int64_t total = 0;
    for (const RowFile& file : files) total += file.size();
    if (total == 0) refuse("{}: there are no rows; write one JSON object on each line", paths.front().string());

    const RowRange selected = select_rows(dataset, total);
    RowRange wanted = selected;
    for (const RowFile& file : files) {
      const int64_t end = std::min(wanted.end, file.size());
      for (int64_t first = std::max<int64_t>(wanted.first, 0); first < end; first += kRowsAtOnce) {
        int64_t index = first;
        for (RowResult& result :
             encode_rows(file, {first, std::min(first + kRowsAtOnce, end)}, encode, options_.threads)) {
          if (result.error) std::rethrow_exception(result.error);
          add_row(result.encoded, file.origin(index++), context.id_end());
        }
      }
      wanted = {wanted.first - file.size(), wanted.end - file.size()};
    }
    report_warnings();
    for (const auto& [setting, rows] : std::exchange(idle_rows_, {})) {
      if (rows < selected.end - selected.first) continue;
      notify_(fmt::format("{}: {} matches nothing in the data; check the name", dataset.source, setting));
    }
  }

  LoadedData finish() && {
    data_.audit.kept = data_.samples.size();
    data_.audit.tokens = data_.samples.tokens();
    data_.audit.trained_tokens = data_.samples.trained_tokens();
    if (data_.samples.empty()) refuse("no sample is left: {}", data_.audit.summary());
    return std::move(data_);
  }

 private:
  struct Warning {
    RowOrigin first;
    int64_t rows = 0;
  };

  void add_row(EncodedRow& row, const RowOrigin& origin, int64_t id_end) {
    std::ranges::sort(row.warnings);
    row.warnings.erase(std::unique(row.warnings.begin(), row.warnings.end()), row.warnings.end());
    for (const std::string& text : row.warnings) ++warnings_.try_emplace(text, Warning{origin}).first->second.rows;
    for (const std::string& setting : row.idle_settings) ++idle_rows_[setting];
    for (const SampleTokens& sample : row.samples) {
      const auto beyond = std::ranges::find_if(sample.input_ids, [&](int32_t id) { return id >= id_end; });
      if (beyond != sample.input_ids.end()) {
        refuse("{}: the token {} has id {}, but the model has only {} embeddings; remove it from the data",
               origin.text(), files_.tokenizer().token(*beyond), *beyond, id_end);
      }
      add_sample(sample.view(), origin);
    }
  }

  void add_sample(Sample sample, const RowOrigin& origin) {
    const int64_t length = sample.length();
    const auto drop = [&](DropReason reason) { data_.audit.dropped.push_back({origin, reason, length}); };
    const bool is_long = length > options_.sequence_len;
    if (is_long && options_.excess_length_strategy == ExcessLength::Raise) {
      refuse("{}: the sample has {} tokens, and `sequence_len` is {}; raise that, or change `excess_length_strategy`",
             origin.text(), length, options_.sequence_len);
    }
    const bool has_target = sample.trained_tokens() > 0;
    if (is_long) {
      sample = {sample.input_ids.first(options_.sequence_len), sample.labels.first(options_.sequence_len)};
    }
    const bool can_be_cut = options_.excess_length_strategy == ExcessLength::Truncate && sample.trained_tokens() > 0;
    if (sample.length() < options_.min_sample_len) {
      drop(DropReason::TooShort);
    } else if (!has_target) {
      drop(DropReason::NothingToTrain);
    } else if (is_long && !can_be_cut) {
      drop(DropReason::TooLong);
    } else {
      data_.samples.add(sample, origin);
      data_.audit.truncated += is_long ? 1 : 0;
      data_.audit.longest = std::max(data_.audit.longest, sample.length());
    }
  }

  void report_warnings() {
    for (const auto& [text, warning] : std::exchange(warnings_, {})) {
      const std::string others = warning.rows > 1 ? fmt::format(" and {} more", warning.rows - 1) : "";
      notify_(fmt::format("{}{}: {}", warning.first.text(), others, text));
    }
  }

  const DataOptions& options_;
  const TokenizerFiles& files_;
  const Notify& notify_;
  LoadedData data_;
  std::map<std::string, Warning> warnings_;
  std::map<std::string, int64_t> idle_rows_;  ///< For each setting, the rows in which it matches nothing.
};

}  // namespace

LoadedData load_data(std::span<const DatasetOptions> datasets, const DataOptions& options,
                     const TokenizerFiles& tokenizer, const Notify& notify) {
  if (options.sequence_len < 1) refuse("`sequence_len` is {}; make it positive", options.sequence_len);
  Loader loader(options, tokenizer, notify);
  for (const DatasetOptions& dataset : datasets) loader.add(dataset);
  return std::move(loader).finish();
}

}  // namespace burnish
