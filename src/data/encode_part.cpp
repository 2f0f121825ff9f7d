#include "data/encode_part.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
#include "data/columnar/columnar.h"
#include "data/columns.h"
#include "data/losses.h"

namespace burnish {
namespace {

// The threads encode this much before their results are filed in order. It bounds the memory in between.
constexpr size_t kRowsAtOnce = 2048;
constexpr size_t kBytesAtOnce = size_t{8} << 20;
constexpr size_t kFetchingRowsAtOnce = 64;  ///< Each holds the images that it has downloaded.

/// All the samples of a row have the same images.
struct OpenedRow {
  EncodedRow encoded;
  std::vector<OpenedImage> images{};
};

[[noreturn]] void refuse_unshared_images() {
  refuse("the two answers follow different images, or the same ones in different places; give both one prompt");
}

OpenedRow with_opened_images(EncodedRow encoded, const RowImages& images) {
  OpenedRow row{std::move(encoded)};
  std::vector<SampleTokens>& samples = row.encoded.samples;
  if (samples.empty()) return row;
  if (samples.front().images != samples.back().images) refuse_unshared_images();
  for (const GivenImage& given : samples.front().images) row.images.push_back(images.open(given));
  for (SampleTokens& sample : samples) sample.images.clear();
  return row;
}

/// Whether the cell has an image that is at hand, and that is not among those of the row's samples.
bool has_other_image(const JsonField& cell, const OpenedRow& row, const RowImages& images) try {
  const auto key_of = [](const OpenedImage& image) { return image.placed.key; };
  return std::ranges::any_of(images_in_cell(cell), [&](const GivenImage& given) {
    return given.reference().kind() != ImageReference::Kind::Url &&
           std::ranges::count(row.images, key_of(images.open(given)), key_of) == 0;
  });
} catch (const InputError&) {
  return false;  // It only records where something came from.
}

void refuse_unseen_images(const JsonField& columns, const OpenedRow& row, const RowImages& images,
                          const EncoderContext& context) {
  for (const auto& [name, cell] : *columns.json().get_if<Json::Object>()) {
    if (std::ranges::count(row.encoded.read_columns, name) > 0 || context.may_drop(name)) continue;
    if (!holds_image(cell) || !has_other_image(columns.holding(cell), row, images)) continue;
    refuse_loss(context, name, fmt::format("`{:.40}` holds an image that the model would not see", name),
                "give all of a row's images in one column, and name that as `field_images` of a chat's `type`");
  }
}

OpenedRow encode_row(RawRow& raw, const std::string& file, const RowEncoder& encode, const RowImages& images,
                     const EncoderContext& context) {
  const Json row = columns_of_row(raw, file);
  const std::string place = fmt::format("{}:{}", file, raw.line);
  try {
    const JsonField columns(row, place);
    OpenedRow opened = with_opened_images(encode(columns), images);
    if (context.options.sight) refuse_unseen_images(columns, opened, images, context);
    return opened;
  } catch (const InputError& error) {
    Diagnostic found = error.diagnostic();
    if (found.code == ErrorCode::NullValue) found.remedy = "fill it in, or remove the row";
    if (found.code == ErrorCode::WrongType && raw.text.find(kNotUtf8Mark) != std::string_view::npos)
      found.remedy = "if it holds bytes that are not UTF-8, store the column as UTF-8 text";
    if (found.code == ErrorCode::MissingValue && found.key.find_first_of(".[") == std::string::npos)
      found.remedy += fmt::format(" (the row has {})", list_columns(JsonField(row, place)));
    if (found.place != place) refuse_at(place, InputError(found));  // Templates do not know the row.
    throw InputError(found);
  }
}

/// `sample` may be cut to fit, though never through an image.
Fate judge(Sample& sample, const DataOptions& options) {
  const bool is_long = sample.length() > options.longest_kept();
  const Sample cut = is_long ? sample.part(0, sample.images.cut_at_most(options.longest_kept())) : sample;
  if (std::min(sample.length(), options.longest_kept()) < options.min_sample_len) return Fate::TooShort;
  if (sample.trained_tokens() == 0) return Fate::NothingToTrain;
  if (!is_long) return Fate::Kept;
  if (options.excess_length_strategy != ExcessLength::Truncate || cut.trained_tokens() == 0) return Fate::TooLong;
  sample = cut;
  return Fate::Truncated;
}

class PartEncoder {
 public:
  PartEncoder(const DataPart& part, const RowEncoder& encode, std::span<const RowImages> images,
              const EncoderContext& context, SampleWriter& writer, RowProgress& progress)
      : part_(part), encode_(encode), images_(images), context_(context), writer_(writer), progress_(progress) {}

  PartSummary run(const DatasetOptions& dataset) && {
    const std::vector<std::string> columns = columns_of(dataset.format);
    std::optional<int64_t> total;
    const RowSelection selection(part_.split, dataset, [&] {
      total = 0;
      for (const DataFile& file : part_.files) *total += count_rows(file, columns);
      return *total;
    });
    for (; file_ < std::ssize(part_.files) && seen_ < selection.end(); ++file_) {
      RowFile rows(part_.files[file_], columns, [this](const std::string& text) { note_file(text); });
      for (std::vector<Work> batch; !(batch = read_some(rows, selection)).empty();) {
        encode_all(batch);
        progress_.report(file_name(), encoded_, (file_ + rows.share_read()) / static_cast<double>(part_.files.size()));
      }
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
    return std::move(summary_);
  }

 private:
  struct Warning {
    size_t file = 0;
    int64_t line = 0;
    int64_t rows = 0;
  };

  struct Work {
    RawRow row;
    OpenedRow opened;
    std::exception_ptr error;
  };

  const std::string& file_name() const { return part_.files[file_].name; }

  /// A fault in reading takes its place behind the rows before it.
  std::vector<Work> read_some(RowFile& rows, const RowSelection& selection) {
    std::vector<Work> batch;
    const size_t most = context_.options.allow_image_urls ? kFetchingRowsAtOnce : kRowsAtOnce;
    try {
      for (size_t bytes = 0; batch.size() < most && bytes < kBytesAtOnce && seen_ < selection.end();) {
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
        work.opened = encode_row(work.row, file_name(), encode_, images_[file_], context_);
      } catch (...) {
        work.error = std::current_exception();
        failed = index;
      }
    });
    for (Work& work : batch) {
      if (work.error) std::rethrow_exception(work.error);
      add_row(std::move(work.opened), work.row.line);
    }
  }

  void warn(const std::string& text, int64_t line) {
    Warning& warning = warnings_[text];
    if (warning.rows++ == 0) warning = {.file = static_cast<size_t>(file_), .line = line, .rows = 1};
  }

  /// A reader's notice is "<file>:<line>: <text>". Thousands of files may give the same one.
  void note_file(const std::string& notice) {
    const size_t line = file_name().size() + 1;
    warn(notice.substr(notice.find(": ", line) + 2), std::stoll(notice.substr(line)));
  }

  /// Gives each sample all its placeholders, and returns where the images lie.
  std::vector<PlacedImage> place_images(OpenedRow& row, int64_t line) try {
    std::vector<PlacedImage> places;
    if (row.images.empty()) return places;
    for (const OpenedImage& image : row.images)
      places.emplace_back(image.placed).entry = writer_.add_image(image, file_, line);
    for (SampleTokens& sample : row.encoded.samples) {
      const std::vector<PlacedImage> others = places;
      repeat_placeholders(sample.input_ids, sample.labels, places, images_[file_].processor().tokens.placeholder);
      const bool is_first = &sample == row.encoded.samples.data();
      if (!is_first && !std::ranges::equal(places, others, {}, &PlacedImage::first, &PlacedImage::first))
        refuse_unshared_images();
    }
    return places;
  } catch (const InputError& error) {
    refuse_at(fmt::format("{}:{}", file_name(), line), error);
  }

  void add_row(OpenedRow opened, int64_t line) {
    const std::vector<PlacedImage> places = place_images(opened, line);
    const auto view = [&](const SampleTokens& tokens) { return Sample{tokens.input_ids, tokens.labels, 0, {places}}; };
    EncodedRow& row = opened.encoded;
    ++encoded_;
    summary_.prompts += row.prompt;
    std::ranges::sort(row.warnings);
    row.warnings.erase(std::unique(row.warnings.begin(), row.warnings.end()), row.warnings.end());
    for (const std::string& text : row.warnings) warn(text, line);
    for (const std::string& setting : row.idle_settings) ++idle_rows_[setting];
    if (row.kind == EncodedRow::Kind::Pair) return add_pair(view(row.samples.at(0)), view(row.samples.at(1)), line);
    for (const SampleTokens& tokens : row.samples) {
      Sample sample = view(tokens);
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
    writer_.add({joined.input_ids, joined.labels, rejected.length(), chosen.images}, fate, file_, line);
  }

  void check_sample(Sample sample, int64_t line) const {
    const int64_t id_end = context_.id_end();
    const auto beyond = std::ranges::find_if(sample.input_ids, [&](int32_t id) { return id >= id_end; });
    if (beyond != sample.input_ids.end()) {
      refuse("{}:{}: the token {} has id {}, but the model has only {} embeddings; remove it from the data",
             file_name(), line, context_.files.tokenizer().token(*beyond), *beyond, id_end);
    }
    const DataOptions& options = context_.options;
    if (sample.length() > options.longest_kept() && options.excess_length_strategy == ExcessLength::Raise) {
      refuse(
          "{}:{}: the sample has {} tokens, and `sequence_len` is {}; raise that, or change `excess_length_strategy`",
          file_name(), line, sample.length(), options.longest_kept());
    }
  }

  void report_warnings() {
    for (const auto& [text, warning] : warnings_) {
      const std::string others = warning.rows > 1 ? fmt::format(" and {} more", warning.rows - 1) : "";
      summary_.notices.push_back({warning.file, fmt::format(":{}{}: {}", warning.line, others, text)});
    }
    for (const auto& [setting, rows] : idle_rows_) {
      if (rows < encoded_) continue;
      summary_.notices.push_back(
          {part_.files.size(), fmt::format(": {} matches nothing in the data; check the name", setting)});
    }
  }

  const DataPart& part_;
  const RowEncoder& encode_;
  std::span<const RowImages> images_;
  const EncoderContext& context_;
  SampleWriter& writer_;
  RowProgress& progress_;
  int32_t file_ = 0;
  int64_t seen_ = 0;  ///< Rows, selected or not.
  int64_t encoded_ = 0;
  PartSummary summary_;
  std::map<std::string, Warning> warnings_;
  std::map<std::string, int64_t> idle_rows_;  ///< For each setting, the rows in which it matches nothing.
};

}  // namespace

void RowProgress::report(const std::string& file, int64_t rows, double share) {
  const auto now = std::chrono::steady_clock::now();
  if (!show_ || now - shown_ < interval_) return;
  shown_ = now;
  show_(fmt::format("Tokenising {}: {} rows, {:.0f}%", file, rows, 100 * share));
}

PartSummary encode_part(const DataPart& part, const DatasetOptions& dataset, const RowEncoder& encode,
                        std::span<const RowImages> images, const EncoderContext& context, SampleWriter& writer,
                        RowProgress& progress) {
  return PartEncoder(part, encode, images, context, writer, progress).run(dataset);
}

}  // namespace burnish
