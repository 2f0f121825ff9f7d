#include "session/row_questions.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/parallel.h"
#include "data/columns.h"
#include "data/load.h"
#include "data/message_text.h"
#include "data/row_images.h"
#include "generate/continuation.h"
#include "io/notices.h"
#include "session/run_data.h"
#include "text/trimming.h"

namespace burnish {
namespace {

/// Whoever loaded the training data has heard these.
const Notify kQuiet = [](const std::string& /*notice*/) {};

DataOptions options_of(const RunConfig& config, RunModel& model) {
  DataOptions options = config.data;
  options.vocabulary_size = model.config().decoder.vocabulary;
  options.template_time = start_of_today();
  options.memory_limit = config.device.memory_limit;
  options.sight = sight_of(config, model.source(), model.config());
  return options;
}

ImagePrompt with_images(std::vector<int32_t> ids, std::span<const GivenImage> images, const PlacedRow& row,
                        const DataOptions& options) {
  if (images.empty()) return {std::move(ids), {}};
  return RowImages(row.file, options).open_prompt(std::move(ids), images);
}

/// Several rows may lie on one line, as in a JSON array without line breaks. Then their tokens and images tell which
/// are meant.
class SampleClaims {
 public:
  explicit SampleClaims(const Dataset& samples) {
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Sample sample = samples[i].chosen_length() > 0 ? samples[i].chosen() : samples[i];
      ++unclaimed_[samples.origin(i).text()][content_of(sample.input_ids, sample.images)];
    }
  }

  bool has(const RowOrigin& origin) const { return unclaimed_.contains(origin.text()); }

  /// A sample may have been cut to `sequence_len`.
  bool claim(const PlacedRow& row, const EncodedRow& encoded, const DataOptions& options) {
    auto& here = unclaimed_.at(row.origin.text());
    return std::ranges::any_of(encoded.samples, [&](const SampleTokens& sample) {
      const auto [ids, images] = with_images(sample.input_ids, sample.images, row, options);
      auto found = here.find(content_of(ids, images.view()));
      if (found == here.end() && std::ssize(ids) > options.sequence_len) {
        const int64_t kept = images.view().cut_at_most(options.sequence_len);
        found = here.find(content_of(std::span(ids).first(kept), images.view().within(kept)));
      }
      return found != here.end() && found->second-- > 0;
    });
  }

 private:
  using Content = std::pair<std::vector<int32_t>, std::vector<ImageKey>>;

  static Content content_of(std::span<const int32_t> ids, const Images& images) {
    Content content{{ids.begin(), ids.end()}, {}};
    for (const PlacedImage& image : images.all) content.second.push_back(image.key);
    return content;
  }

  std::map<std::string, std::map<Content, int64_t>> unclaimed_;
};

std::optional<std::string> text_of_reference(std::span<const int32_t> tokens, const Tokenizer& tokenizer,
                                             std::span<const int32_t> stop_tokens) {
  if (!tokens.empty() && std::ranges::count(stop_tokens, tokens.back()) > 0) tokens = tokens.first(tokens.size() - 1);
  AnswerText text(tokenizer);
  for (const int32_t token : tokens) text.add(token);
  return trimmed(text.reply()).empty() ? std::nullopt : std::optional(text.reply_to({}));
}

}  // namespace

RowGroup rows_of_file(const std::filesystem::path& file, const RunConfig& config, Observer& observer) {
  RowGroup group;
  group.dataset = {.path = file, .source = "the input"};
  if (!config.datasets.empty()) {
    group.dataset.format = config.datasets.front().format;
    group.dataset.may_drop = config.datasets.front().may_drop;
  }
  group.rows = read_rows(group.dataset, {.offline = true}, notices_to(observer));
  if (group.rows.empty()) refuse("{}: there are no rows; check that it is the right file", file.string());
  return group;
}

std::vector<RowGroup> rows_of_evaluation(const Dataset& samples, const RunConfig& config, RunModel& model,
                                         Observer& observer) {
  SampleClaims claims(samples);
  std::map<std::string, int64_t> rows_at;
  std::vector<RowGroup> groups;
  for (DatasetOptions& dataset : entries_of(config, config.val_set_size == 0)) {
    std::vector<PlacedRow> rows = read_rows(dataset, hub_settings_for(observer), kQuiet,
                                            [&](const RowOrigin& origin) { return claims.has(origin); });
    for (const PlacedRow& row : rows) ++rows_at[row.origin.text()];
    groups.push_back({std::move(dataset), std::move(rows)});
  }
  const DataOptions options = options_of(config, model);
  size_t count = 0;
  for (RowGroup& group : groups) {
    const DatasetOptions& dataset = group.dataset;
    const RowEncoder encode =
        make_row_encoder(dataset.format, {model.tokenizer(), options, dataset.source, kQuiet, dataset.may_drop});
    std::erase_if(group.rows, [&](const PlacedRow& row) {
      return rows_at[row.origin.text()] > 1 &&
             !claims.claim(row, encode(JsonField(row.columns, row.origin.text())), options);
    });
    count += group.rows.size();
  }
  if (count == 0) refuse("the evaluation data could not be read a second time; give it as a file, not through a pipe");
  return groups;
}

RowQuestions questions_of(std::span<const RowGroup> groups, const RunConfig& config, RunModel& model,
                          const Prompting& prompting, int64_t context) {
  DataOptions options = options_of(config, model);
  options.train_on_inputs = false;
  options.chat_template_kwargs = prompting.variables();
  RowQuestions questions =
      questions_of(groups, options, model.tokenizer(), prompting.stop_tokens(model.config()), context);
  if (!config.preference.is_online()) return questions;
  const auto reward = std::ranges::find_if(config.grpo.rewards, [](const auto& one) { return !one.column.empty(); });
  const std::string column = reward != config.grpo.rewards.end() ? reward->column : "";
  auto reference = questions.references.begin();
  for (const RowGroup& group : groups) {
    for (const PlacedRow& row : group.rows) {
      if (!*reference || !column.empty()) *reference = answer_column_of(row, column);
      ++reference;
    }
  }
  return questions;
}

std::optional<std::string> answer_column_of(const PlacedRow& row, std::string_view column) {
  constexpr std::string_view kUsualColumns[] = {"answer", "solution"};
  const JsonField columns(row.columns, row.origin.text());
  const JsonField cell = columns[column.empty() ? find_column(columns, kUsualColumns) : std::string(column)];
  if (!cell || is_blank_cell(cell.json())) return std::nullopt;
  return cell.is<std::string>() ? cell.string() : cell.json().dump();
}

RowQuestions questions_of(std::span<const RowGroup> groups, const DataOptions& options, const TokenizerFiles& files,
                          std::span<const int32_t> stop_tokens, int64_t context) {
  RowQuestions questions;
  for (const RowGroup& group : groups) {
    const DatasetOptions& dataset = group.dataset;
    const QuestionEncoder ask =
        make_question_encoder(dataset.format, {files, options, dataset.source, kQuiet, dataset.may_drop});
    const size_t first = questions.prompts.size();
    questions.prompts.resize(first + group.rows.size());
    questions.references.resize(first + group.rows.size());
    questions.kinds.resize(first + group.rows.size());
    questions.images.resize(first + group.rows.size());
    std::vector<std::exception_ptr> errors(group.rows.size());  // So that the first is reported, whatever the timing.
    for_each_in_parallel(std::ssize(group.rows), options.threads, [&](int64_t i) {
      try {
        Question question = ask(JsonField(group.rows[i].columns, group.rows[i].origin.text()));
        if (question.prompt.empty()) refuse("the prompt is empty; fill it in, or remove the row");
        ImagePrompt prompt = with_images(std::move(question.prompt), question.images, group.rows[i], options);
        check_images_fit(prompt.images.view(), std::ssize(prompt.ids), context);
        if (std::ssize(prompt.ids) >= context) {
          refuse("the prompt has {} tokens, which fill the context of {}; shorten it, or raise `context`",
                 prompt.ids.size(), context);
        }
        questions.references[first + i] = text_of_reference(question.reference, files.tokenizer(), stop_tokens);
        questions.prompts[first + i] = std::move(prompt.ids);
        questions.images[first + i] = std::move(prompt.images);
        questions.kinds[first + i] = std::move(question.kind);
      } catch (const InputError&) {
        errors[i] = std::current_exception();
      }
    });
    for (size_t i = 0; i < errors.size(); ++i) {
      try {
        if (errors[i]) std::rethrow_exception(errors[i]);
      } catch (const InputError& error) {
        if (error.diagnostic().place == group.rows[i].origin.text()) throw;
        refuse_at(group.rows[i].origin.text(), error);
      }
    }
  }
  return questions;
}

}  // namespace burnish
