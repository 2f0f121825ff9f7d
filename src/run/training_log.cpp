#include "run/training_log.h"

#include "core/arithmetic.h"

namespace burnish {
namespace {

constexpr std::pair<std::string_view, int64_t Progress::*> kCounts[] = {
    {"step", &Progress::step},
    {"tokens", &Progress::tokens},
    {"updates", &Progress::updates},
    {"unlogged_updates", &Progress::unlogged_updates},
    {"skipped_in_a_row", &Progress::skipped_in_a_row},
    {"high_losses", &Progress::high_losses},
    {"evaluated_step", &Progress::evaluated_step},
    {"best_step", &Progress::best_step},
    {"evaluations_since_best", &Progress::evaluations_since_best},
};

constexpr std::pair<std::string_view, double Progress::*> kLosses[] = {
    {"loss_sum", &Progress::loss_sum},
    {"unlogged_loss_sum", &Progress::unlogged_loss_sum},
    {"best_loss", &Progress::best_loss},
};

}  // namespace

Json progress_to_json(const Progress& progress) {
  Json json;
  for (const auto& [name, member] : kCounts) json.set(name, progress.*member);
  for (const auto& [name, member] : kLosses) json.set(name, progress.*member);
  if (progress.first_loss) json.set("first_loss", *progress.first_loss);
  if (progress.least_entropy) json.set("least_entropy", *progress.least_entropy);
  Json metrics;
  for (const auto& [name, total] : progress.unlogged_metrics)
    metrics.set(name, Json::Object{{"sum", total.sum}, {"count", total.count}});
  if (!metrics.is_null()) json.set("unlogged_metrics", metrics);
  return json;
}

Progress read_progress(const JsonField& field) {
  Progress progress;
  for (const auto& [name, member] : kCounts) {
    progress.*member = field[name].integer_in(progress.*member, int64_t{1} << 60);  // None falls below its start.
  }
  for (const auto& [name, member] : kLosses) progress.*member = field[name].number();
  if (const JsonField loss = field["first_loss"]) progress.first_loss = loss.number();
  if (const JsonField entropy = field["least_entropy"]) progress.least_entropy = entropy.number();
  if (const JsonField metrics = field["unlogged_metrics"]) {
    for (const auto& [name, total] : metrics.members())
      progress.unlogged_metrics[std::string(name)] = {total["sum"].number(),
                                                      total["count"].integer_in(1, int64_t{1} << 60)};
  }
  return progress;
}

StepReport TrainingLog::add_update(const Update& update) {
  progress_.tokens += update.tokens;
  ++progress_.updates;
  ++progress_.unlogged_updates;
  if (!progress_.first_loss) progress_.first_loss = update.loss;
  progress_.loss_sum += update.loss;
  progress_.unlogged_loss_sum += update.loss;
  for (const auto& [name, value] : update.metrics) {
    Progress::Total& total = progress_.unlogged_metrics[name];
    total = {total.sum + value, total.count + 1};
  }
  StepReport report{.step = progress_.step,
                    .total_steps = timetable_.total_steps,
                    .epoch = epoch(),
                    .logged = timetable_.logs_after(progress_.step),
                    .loss = progress_.unlogged_loss_sum / static_cast<double>(progress_.unlogged_updates),
                    .gradient_norm = update.gradient_norm,
                    .learning_rate = update.learning_rate};
  for (const auto& [name, total] : progress_.unlogged_metrics)
    report.metrics.push_back({name, total.sum / static_cast<double>(total.count)});
  if (report.logged) {
    progress_.history.emplace_back(Json::Object{{"epoch", report.epoch},
                                                {"grad_norm", report.gradient_norm},
                                                {"learning_rate", report.learning_rate},
                                                {"loss", report.loss},
                                                {"step", report.step}});
    for (const auto& [name, value] : report.metrics) progress_.history.back().set(name, value);
    progress_.unlogged_metrics.clear();
    progress_.unlogged_updates = 0;
    progress_.unlogged_loss_sum = 0;
  }
  return report;
}

void TrainingLog::add_evaluation(const Evaluation& evaluation) {
  progress_.evaluated_step = progress_.step;
  progress_.history.emplace_back(
      Json::Object{{"epoch", epoch()}, {"eval_loss", evaluation.loss}, {"step", progress_.step}});
  for (const auto& [name, value] : evaluation.metrics) progress_.history.back().set("eval_" + name, value);
}

std::string TrainingLog::trainer_state(bool has_ended) {
  const auto append = [](std::string& lines, const Json& entry) {
    lines.append(lines.empty() ? "\n    " : ",\n    ").append(entry.dump());
  };
  while (written_entries_ < progress_.history.size()) append(written_history_, progress_.history[written_entries_++]);
  std::string history = written_history_;
  if (has_ended && progress_.updates > 0) {
    const double mean_loss = progress_.loss_sum / static_cast<double>(progress_.updates);
    append(history, Json::Object{{"epoch", epoch()}, {"step", progress_.step}, {"train_loss", mean_loss}});
  }
  const bool has_best = progress_.best_step > 0;
  const Json state = Json::Object{{"best_global_step", has_best ? Json(progress_.best_step) : Json()},
                                  {"best_metric", has_best ? Json(progress_.best_loss) : Json()},
                                  {"epoch", epoch()},
                                  {"eval_steps", timetable_.eval_steps},
                                  {"global_step", progress_.step},
                                  {"logging_steps", timetable_.logging_steps},
                                  {"max_steps", timetable_.total_steps},
                                  {"num_input_tokens_seen", progress_.tokens},
                                  {"num_train_epochs", ceil_div(timetable_.total_steps, steps_per_epoch_)},
                                  {"save_steps", timetable_.save_steps},
                                  {"train_batch_size", micro_batch_size_}};
  return "{\n  \"log_history\": [" + std::move(history) + "\n  ]," + state.dump(2).substr(1) + '\n';
}

}  // namespace burnish
