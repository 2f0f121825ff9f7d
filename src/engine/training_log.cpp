#include "engine/training_log.h"

#include "core/arithmetic.h"

namespace burnish {

StepReport TrainingLog::add_update(const Update& update) {
  tokens_ += update.tokens;
  ++updates_;
  ++unlogged_updates_;
  loss_sum_ += update.loss;
  unlogged_loss_sum_ += update.loss;
  const StepReport report{.step = update.step,
                          .total_steps = timetable_.total_steps,
                          .epoch = epoch_after(update.step),
                          .logged = timetable_.logs_after(update.step),
                          .loss = unlogged_loss_sum_ / static_cast<double>(unlogged_updates_),
                          .gradient_norm = update.gradient_norm,
                          .learning_rate = update.learning_rate};
  if (report.logged) {
    history_.emplace_back(Json::Object{{"epoch", report.epoch},
                                       {"grad_norm", report.gradient_norm},
                                       {"learning_rate", report.learning_rate},
                                       {"loss", report.loss},
                                       {"step", report.step}});
    unlogged_updates_ = 0;
    unlogged_loss_sum_ = 0;
  }
  return report;
}

void TrainingLog::add_evaluation(int64_t step, double loss) {
  history_.emplace_back(Json::Object{{"epoch", epoch_after(step)}, {"eval_loss", loss}, {"step", step}});
}

std::string TrainingLog::trainer_state(int64_t step) const {
  Json::Array history = history_;
  history.emplace_back(Json::Object{
      {"epoch", epoch_after(step)}, {"step", step}, {"train_loss", loss_sum_ / static_cast<double>(updates_)}});
  const Json state = Json::Object{{"epoch", epoch_after(step)},
                                  {"eval_steps", timetable_.eval_steps},
                                  {"global_step", step},
                                  {"log_history", std::move(history)},
                                  {"logging_steps", timetable_.logging_steps},
                                  {"max_steps", timetable_.total_steps},
                                  {"num_input_tokens_seen", tokens_},
                                  {"num_train_epochs", ceil_div(timetable_.total_steps, steps_per_epoch_)},
                                  {"train_batch_size", micro_batch_size_}};
  return state.dump(2) + "\n";
}

}  // namespace burnish
