#include "burnish/predict.h"

#include <algorithm>

#include "core/error.h"
#include "data/files/row_reader.h"
#include "data/source.h"
#include "generate/answer_options.h"
#include "generate/metrics.h"
#include "io/notices.h"
#include "platform/files.h"
#include "platform/saving.h"
#include "report/text_table.h"
#include "run/rollouts/built_in_reward.h"
#include "run/stopwatch.h"
#include "session/chat_model.h"
#include "session/prompt_rows.h"
#include "session/run_data.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kColumn = "prediction";
constexpr std::string_view kBaseColumn = "base_prediction";

std::vector<RowGroup> rows_to_answer(const PredictOptions& options, RunModel& model, Observer& observer) {
  const RunConfig& config = model.run_config();
  if (!options.input.empty()) {
    RowGroup group = rows_of_file(options.input, config, observer);
    if (!config.datasets.empty()) group.dataset.transform = config.datasets.front().transform;
    if (config.preference.is_online()) PromptRows(config, model.tokenizer(), observer).prepare(group, 0);
    return {std::move(group)};
  }
  if (config.val_set_size == 0 && config.test_datasets.empty()) {
    refuse("{}: there is no evaluation data; name a file of rows as `input`, or set `val_set_size` before training",
           config.place_of("val_set_size"));
  }
  const RunData loaded = load_run_data(config, model.source(), model.config(), observer);
  observer.on_status(loaded.audit);
  const Dataset samples = split_run_data(loaded, config).validation;
  return loaded.prompt_rows ? loaded.prompt_rows->groups_of(samples)
                            : rows_of_evaluation(samples, config, model, observer);
}

bool is_among_data(const fs::path& output, std::span<const RowGroup> groups, const RunConfig& config) {
  std::vector<DatasetOptions> datasets = config.datasets;
  std::ranges::copy(config.test_datasets, std::back_inserter(datasets));
  for (const RowGroup& group : groups) datasets.push_back(group.dataset);
  return std::ranges::any_of(datasets, [&](const DatasetOptions& dataset) { return takes_in(dataset, output); });
}

bool holds_predictions(const fs::path& path) try {
  const MappedFile file(path);
  const std::string_view start = file.text().substr(0, kMaxRowBytes);
  return start.empty() || parse_json(start.substr(0, start.find('\n')), "").find(kColumn) != nullptr;
} catch (const InputError&) {
  return false;
}

void check_output(const fs::path& output, std::span<const RowGroup> groups, const RunConfig& config) {
  if (is_among_data(file_behind(output), groups, config)) {
    refuse("{}: {} one of the data's files; write the predictions to another", output.string(),
           path_exists(output) ? "is" : "would be");
  }
  if (fs::is_regular_file(fs::symlink_status(file_behind(output))) && !holds_predictions(output))
    refuse("{}: does not hold earlier predictions, so it is not replaced; choose another `output`", output.string());
}

void check_columns_are_free(std::span<const RowGroup> groups, bool compares) {
  for (const RowGroup& group : groups) {
    for (const PlacedRow& row : group.rows) {
      for (const std::string_view column : {kColumn, compares ? kBaseColumn : kColumn}) {
        if (row.columns.find(column) != nullptr)
          refuse("{}: the row has a column `{}` already; rename or remove it", row.origin.text(), column);
      }
    }
  }
}

/// A built-in reward's mean takes the place of the metric with its name, so that a run is scored as it was trained.
void score_as_rewards(const GrpoOptions& grpo, std::span<const PromptRow> rows, Predictions& predictions) {
  for (const RewardOptions& options : grpo.rewards) {
    if (!options.is_built_in() || options.name == "length") continue;
    const BuiltInReward reward(options, grpo.policy.longest_completion);
    std::vector<Reward> rewards(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) rewards[i] = reward(predictions.answers[i], rows[i]);
    const Spread spread(rewards);
    if (spread.count == 0) continue;
    std::vector<Metric>& metrics = predictions.metrics;
    const auto same = std::ranges::find(metrics, options.name, &Metric::name);
    (same != metrics.end() ? *same : metrics.emplace_back()) = {options.name, spread.mean};
  }
}

/// One model with its prompts. Each model has its own, since training may have added tokens.
class Predictor {
 public:
  Predictor(ChatModel& model, std::span<const RowGroup> groups, const PredictOptions& options, Observer& observer)
      : model_(model),
        options_(options),
        observer_(observer),
        questions_(questions_of(groups, model.model.run_config(), model.model, model.prompting, model.context)) {}

  const std::vector<std::optional<std::string>>& references() const { return questions_.references; }
  bool has_images() const {
    return std::ranges::any_of(questions_.images, [](const OwnedImages& one) { return !one.all.empty(); });
  }

  void load() {
    const int64_t texts = options_.batch_size > 0 ? options_.batch_size : best_texts_at_once(model_.compute.info);
    model_.load(1,
                demand_of(questions_.prompts, options_.answer.max_new_tokens, texts, model_.context, questions_.images),
                observer_);
    observer_.on_status(model_.session->plan().description());
  }

  Predictions run(const std::string& name, bool adapters_off) {
    const int64_t rows = std::ssize(questions_.prompts);
    observer_.on_status(fmt::format("Answering {} rows with {}, using {}", rows, name, model_.compute.description()));
    const Stopwatch stopwatch;
    const Arena::Scope scope(model_.session->trainer().device().arena());
    Generator generator(model_.session->trainer(), adapters_off);
    Predictions result{.answers = std::vector<std::string>(rows)};
    int64_t done = 0;
    double reported = 0;
    const auto listen = [&](size_t index, std::string_view /*text*/, const Continuation& answer) {
      ++result.tokens;
      if (answer.has_ended()) {
        result.answers[index] = answer.text().reply_to(questions_.prompts[index]);
        ++done;
      }
      if (const double now = stopwatch.seconds(); now - reported >= 0.1)
        observer_.on_answers({done, rows, static_cast<double>(result.tokens) / (reported = now)});
      return true;
    };
    AnswerRules rules = model_.rules(options_.answer);
    rules.continues_text = std::ranges::none_of(questions_.kinds, [](const auto& kind) { return kind.chats > 0; });
    const std::vector<Answer> answers = answer_all(generator, questions_.prompts, rules, 0, listen, questions_.images);
    result.seconds = stopwatch.seconds();
    for (const auto& [ending, option] :
         {std::pair{Answer::Ending::MaxNewTokens, "max_new_tokens"}, {Answer::Ending::FullContext, "context"}}) {
      if (const auto cut = std::ranges::count(answers, ending, &Answer::ending); cut > 0)
        observer_.on_notice(fmt::format("`{}` cut {} of the {} answers short", option, cut, rows));
    }
    return result;
  }

 private:
  ChatModel& model_;
  const PredictOptions& options_;
  Observer& observer_;
  RowQuestions questions_;
};

class Prediction {
 public:
  Prediction(const ConfigSource& source, const PredictOptions& options, Observer& observer)
      : models_(source, options.models, {.context = options.context, .is_for_rows = true}, observer),
        groups_(rows_to_answer(options, models_.asked().model, observer)),
        asked_(models_.asked(), groups_, options, observer),
        compares_(options.models == ChatOptions::Models::Both) {
    check_columns_are_free(groups_, compares_);
    if (!options.output.empty()) check_output(options.output, groups_, models_.asked().model.run_config());
    if (asked_.has_images()) models_.see_images();
    if (ChatModel* base = models_.separate_base()) base_.emplace(*base, groups_, options, observer);
  }

  PredictResult run() {
    PredictResult result{.references = asked_.references()};
    asked_.load();
    result.predictions = asked_.run(models_.asked().model.source().description(), false);
    if (base_) {
      models_.asked().session.reset();
      base_->load();
    }
    if (compares_) result.base = (base_ ? *base_ : asked_).run(models_.base_name(), !base_);

    std::vector<PromptRow> rows;
    for (RowGroup& group : groups_) {
      for (PlacedRow& row : group.rows) rows.push_back({std::move(row), result.references[rows.size()]});
    }
    const auto measure = [&](Predictions& predictions) {
      predictions.metrics = measure_answers(predictions.answers, result.references);
      score_as_rewards(models_.asked().model.run_config().grpo, rows, predictions);
    };
    measure(result.predictions);
    if (result.base) measure(*result.base);
    for (PromptRow& row : rows) {
      Json columns = std::exchange(row.row, {}).as_given();
      columns.set(kColumn, result.predictions.answers[result.rows.size()]);
      if (result.base) columns.set(kBaseColumn, result.base->answers[result.rows.size()]);
      result.rows.push_back(columns.dump());
    }
    return result;
  }

 private:
  AskedModels models_;
  std::vector<RowGroup> groups_;
  Predictor asked_;
  std::optional<Predictor> base_;
  bool compares_;
};

}  // namespace

PredictResult predict(const ConfigSource& source, const PredictOptions& options, Observer& observer) {
  check_answer_options(options.answer);
  check_batch_size(options.batch_size);
  Prediction prediction(source, options, observer);
  if (options.output.empty()) return prediction.run();
  check_can_save(options.output);
  PredictResult result = prediction.run();
  save_file(options.output, [&](OutputFile& file) {
    for (const std::string& row : result.rows) file.write(row + '\n');
  });
  return result;
}

std::string to_json(const PredictResult& result) {
  Json json =
      Json::Object{{"rows", result.rows.size()},
                   {"references", std::ranges::count(result.references, true, &std::optional<std::string>::has_value)}};
  const auto add = [&](const std::string& prefix, const Predictions& predictions) {
    for (const auto& [name, value] : predictions.metrics) json.set(prefix + name, value);
    json.set(prefix + "tokens", predictions.tokens);
    json.set(prefix + "seconds", predictions.seconds);
  };
  add("", result.predictions);
  if (result.base) add("base_", *result.base);
  return json.dump();
}

std::string describe(const PredictResult& result) {
  const std::vector<Metric>& metrics = result.predictions.metrics;
  if (metrics.empty()) return {};
  report::Grid grid;
  if (result.base) grid.push_back({"", "base", "tuned"});
  const auto percent = [](const Metric& metric) { return fmt::format("{:.1f}%", 100 * metric.value); };
  for (size_t i = 0; i < metrics.size(); ++i) {
    std::vector<std::string>& row = grid.emplace_back(1, metrics[i].name);
    if (result.base) row.push_back(percent(result.base->metrics[i]));
    row.push_back(percent(metrics[i]));
  }
  return report::text_table(grid);
}

}  // namespace burnish
