#include "run/run_reports.h"

#include <cmath>
#include <utility>

#include "burnish/display.h"
#include "core/error.h"
#include "platform/files.h"
#include "report/html_page.h"
#include "report/model_card.h"

namespace burnish {
namespace {

constexpr size_t kMostNotices = 50;

/// An entry of `log_history`. One from another trainer's checkpoint may hold anything.
report::Reading reading_of(const Json& entry) {
  report::Reading reading;
  const auto* members = entry.get_if<Json::Object>();
  if (members == nullptr) return reading;
  for (const auto& [name, value] : *members) {
    const auto* whole = value.get_if<int64_t>();
    const auto* number = value.get_if<double>();
    if (whole == nullptr && number == nullptr) continue;
    const double figure = whole != nullptr ? static_cast<double>(*whole) : *number;
    if (name == "step") {
      reading.step = std::llround(figure);
    } else {
      reading.values.push_back({name.starts_with("eval_") ? "eval/" + name.substr(5) : "train/" + name, figure});
    }
  }
  return reading;
}

/// Only the keys that Burnish honours: others may hold another service's password.
Json wandb_arguments(const RunConfig& config) {
  Json settings = Json::Object{};
  for (const KeyDescription& key : config_keys()) {
    const Setting* setting = config.settings.find(key.name);
    if (setting != nullptr && key.treatment == KeyTreatment::Honoured) settings.set(key.name, setting->json());
  }
  Json arguments = config.report.wandb;
  arguments.set("config", std::move(settings));
  if (arguments.find("id") != nullptr) arguments.set("resume", "allow");
  return arguments;
}

}  // namespace

void RunReports::start(report::RunView view, const RunConfig& config, const Progress& progress,
                       const OutputFolder& folder) {
  view.notices = std::move(view_.notices);
  view_ = std::move(view);
  config_ = &config;
  progress_ = &progress;
  folder_ = &folder;
  since_start_ = {};
  const auto start_wandb = [&] {
    if (config.report.reports_to_wandb())
      start_tracker("Weights & Biases", [&] { return report::track_in_wandb(wandb_arguments(config)); });
  };
  if (config.report.tensorboard)
    start_tracker("TensorBoard",
                  [&] { return report::track_in_tensorboard(config.output_dir / report::kEventsFolder); });
  const bool wandb_has_history = config.report.wandb.find("id") != nullptr;
  if (!wandb_has_history) start_wandb();
  take_new_entries({});
  if (wandb_has_history) start_wandb();
  view_.state = "Starting";
  write_page();
}

void RunReports::start_tracker(const std::string& name,
                               const std::function<std::unique_ptr<report::Tracker>()>& start) {
  try {
    trackers_.emplace(name, start());
  } catch (const Error& error) {
    on_notice(fmt::format("nothing is logged to {}: {}", name, error.what()));
  }
}

void RunReports::tell_trackers(const std::function<void(report::Tracker&)>& tell) {
  for (auto& [name, tracker] : trackers_) {
    try {
      if (tracker) tell(*tracker);
    } catch (const Error& error) {
      tracker.reset();
      on_notice(fmt::format("logging to {} has stopped: {}", name, error.what()));
    }
  }
}

void RunReports::take_new_entries(const std::vector<Metric>& more) {
  view_.step = progress_->step;
  for (; entries_taken_ < progress_->history.size(); ++entries_taken_) {
    report::Reading reading = reading_of(progress_->history[entries_taken_]);
    reading.values.insert(reading.values.end(), more.begin(), more.end());
    for (const auto& [tag, value] : reading.values)
      view_.curves[tag].push_back({static_cast<double>(reading.step), value});
    tell_trackers([&](report::Tracker& tracker) { tracker.add(reading); });
  }
}

void RunReports::on_notice(std::string_view text) {
  if (view_.notices.size() < kMostNotices) {
    view_.notices.push_back(printable(text));
  } else {
    view_.notices.back() = "The log has more.";
  }
  inner_.on_notice(text);
}

void RunReports::on_step(const StepReport& report) {
  if (config_ != nullptr) {
    const bool is_first = !std::exchange(last_step_, report);
    take_new_entries({{"train/tokens_per_second", report.tokens_per_second}});
    view_.state = fmt::format("Training, with {} left", format_duration(report.seconds_left));
    if (is_first || since_page_.seconds() >= report::kRefreshSeconds) write_page();
  }
  inner_.on_step(report);
}

void RunReports::on_evaluation(int64_t step, const Evaluation& evaluation) {
  if (config_ != nullptr) {
    take_new_entries({});
    if (since_page_.seconds() >= report::kRefreshSeconds) write_page();
  }
  inner_.on_evaluation(step, evaluation);
}

void RunReports::finish(const TrainResult& result) {
  if (config_ == nullptr) return;
  view_.step = result.steps;
  if (!result.interrupted) write_file(report::kCardFile, report::model_card(view_), report::is_unedited_card);
  end(result.interrupted ? "Stopped on request" : "Finished", false);
}

void RunReports::abandon(const std::exception& error) noexcept {
  try {
    if (config_ == nullptr || !view_.is_running) return;
    end(view_.quotes_data ? "Failed: " + printable(error.what()) : "Failed; the log says why", true);
  } catch (const std::exception&) {
    return;  // The first error is the one to tell.
  }
}

void RunReports::end(std::string state, bool has_failed) {
  view_.is_running = false;
  view_.state = std::move(state);
  write_page();
  tell_trackers([&](report::Tracker& tracker) { tracker.finish(has_failed); });
}

void RunReports::write_page() {
  view_.headlines = {{"Step", fmt::format("{} of {}", view_.step, view_.total_steps)}};
  if (view_.result_step > 0 && view_.result_step < view_.step)
    view_.headlines.emplace_back("Saved step", std::to_string(view_.result_step));
  for (const auto& [name, tag] : {std::pair{"Loss", "train/loss"},
                                  {"Evaluation loss", "eval/loss"},
                                  {"Reward", "train/reward"},
                                  {"Evaluation reward", "eval/reward"}}) {
    const auto curve = view_.curves.find(tag);
    if (curve == view_.curves.end()) continue;
    const report::Point* point =
        report::last_until(curve->second, view_.result_step > 0 ? view_.result_step : view_.step);
    if (point != nullptr) view_.headlines.emplace_back(name, fmt::format("{:.4f}", point->value));
  }
  if (last_step_) {
    view_.headlines.emplace_back("Tokens a second", fmt::format("{:.0f}", last_step_->tokens_per_second));
    view_.headlines.emplace_back("Memory", format_bytes(last_step_->memory_bytes));
  }
  view_.headlines.emplace_back("Time", format_duration(since_start_.seconds()));
  write_file(report::kPageFile, report::html_page(view_), report::is_html_page);
  since_page_ = {};
}

void RunReports::write_file(std::string_view name, const std::string& text, bool (*is_ours)(std::string_view)) {
  if (!folder_->is_locked()) return;  // Its path may be another run's.
  const std::filesystem::path path = config_->output_dir / name;
  try {
    if (std::error_code missing;
        is_taken(path) && (std::filesystem::is_symlink(path, missing) || !is_ours(MappedFile(path).text())))
      fail("it is not as Burnish left it; remove it to get a new one");
    save_file(path, text);
  } catch (const Error& error) {
    if (failed_files_.emplace(name).second)
      on_notice(fmt::format("{} is not written: {}", path.string(), error.what()));
  }
}

}  // namespace burnish
