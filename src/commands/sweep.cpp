#include "burnish/sweep.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "burnish/compare.h"
#include "config/spelling.h"
#include "config/sweep_file.h"
#include "core/error.h"
#include "report/comparison.h"
#include "results/inspection.h"
#include "run/kept_base.h"

namespace burnish {
namespace {

static_assert(kMostSweepRuns <= report::kMostComparedRuns);

/// A run that is asked to stop in its last step finishes instead, so the sweep must remember the request.
class SweepObserver final : public Observer {
 public:
  explicit SweepObserver(Observer& inner) : inner_(inner) {}

  bool was_asked_to_stop() const { return was_asked_to_stop_; }

  void on_notice(std::string_view text) override { inner_.on_notice(text); }
  void on_status(std::string_view text) override { inner_.on_status(text); }
  void on_download(const DownloadReport& report) override { inner_.on_download(report); }
  void on_step(const StepReport& report) override { inner_.on_step(report); }
  void on_evaluation(int64_t step, const Evaluation& evaluation) override { inner_.on_evaluation(step, evaluation); }
  std::optional<std::string> call_function(std::string_view request) override { return inner_.call_function(request); }
  Request take_request() override {
    const Request request = inner_.take_request();
    was_asked_to_stop_ |= request == Request::SaveAndStop;
    return request;
  }

 private:
  Observer& inner_;
  bool was_asked_to_stop_ = false;
};

struct SweepRun {
  std::string name;
  ConfigSource source;
  std::filesystem::path folder;
  size_t model = 0;  ///< Counts the different ones, in the order of the file.
  bool may_resume = true;
  std::vector<std::filesystem::path> SweepResult::* outcome =
      nullptr;  ///< The list in which it belongs, once it has ended.
};

ConfigSource with_override(ConfigSource source, const Override& own) {
  std::erase_if(source.overrides, [&](const Override& given) { return given.key == own.key; });
  source.overrides.push_back(own);
  return source;
}

RunConfig read_quietly(const ConfigSource& source) {
  return read_run_config(source, [](const std::string& /*notice*/) {});
}

void check_for_sweep(const RunConfig& config) {
  config.require("learning_rate", "auto");
  if (config.ranks.sharding.ranks > 1)
    refuse("{}: a sweep trains on one device; remove `devices`", config.place_of("devices"));
  if (!config.saving.resume_from.empty()) {
    refuse("{}: each run of a sweep goes on from its own checkpoints; remove `resume_from_checkpoint`",
           config.place_of("resume_from_checkpoint"));
  }
  if (config.report.wandb.find("id") != nullptr)
    refuse("{}: all the runs of a sweep would log to that one; remove `wandb_run_id`", config.place_of("wandb_run_id"));
}

void note_differences_from_train(const RunConfig& config, Observer& observer) {
  if (config.hub.pushes_after_training())
    observer.on_notice("a sweep uploads nothing; give `burnish push` the run that you choose");
  if (const int gpus = config.ranks.devices ? 1 : count_gpus(config.device); gpus > 1) {
    observer.on_notice(fmt::format(
        "a sweep trains on one of the {} GPUs, as with `devices: 1`, so its steps are smaller than on all of them",
        gpus));
  }
}

/// Every config is read before the first is trained.
std::vector<SweepRun> plan_runs(ConfigSource base, const SweepOptions& options, Observer& observer) {
  const std::string file = options.file.string();
  Setting settings = parse_config(options.text ? *options.text : read_config_file(options.file), file);
  settings.place = file;
  if (!base.text) base.text = read_config_file(base.file);  // It may be edited while the sweep runs.
  base.overrides_place = base.overrides.empty() ? file : fmt::format("{} or {}", file, base.overrides_place);

  std::vector<SweepRun> runs;
  std::map<std::string, size_t> models;
  for (const auto& [name, overrides] : combinations_of(settings)) {
    ConfigSource source = base;
    source.overrides.insert(source.overrides.end(), overrides.begin(), overrides.end());
    const RunConfig config = read_quietly(source);
    check_for_sweep(config);
    if (runs.empty()) note_differences_from_train(config, observer);
    const std::filesystem::path folder = config.output_dir / name;
    runs.push_back({.name = name,
                    .source = with_override(source, {"output_dir", folder.string()}),
                    .folder = folder,
                    .model = models.try_emplace(model_signature(config), models.size()).first->second,
                    .may_resume = config.saving.auto_resume || !config.is_overridden("auto_resume_from_checkpoints")});
  }
  return runs;
}

/// It goes on from its checkpoints if they are this run's. Otherwise it starts as `train` does, which loses nothing.
TrainResult train_one(KeptBase& base, const SweepRun& run, Observer& observer) {
  const auto train = [&](bool resumes) {
    RunRanks processes(with_override(run.source, {"auto_resume_from_checkpoints", resumes ? "true" : "false"}),
                       observer, RunRanks::Starts::Nothing);
    return base.train(processes);
  };
  try {
    if (run.may_resume && !list_checkpoints(run.folder).empty()) return train(true);
  } catch (const InputError& error) {
    if (error.diagnostic().code != ErrorCode::RunChanged) throw;
    observer.on_notice(fmt::format("{} starts afresh. {}", run.name, error.diagnostic().cause()));
  }
  return train(false);
}

/// False if it was stopped first.
bool train_all(std::vector<SweepRun>& runs, SweepObserver& observer) {
  std::vector<size_t> order(runs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(runs[index].model, index); });
  KeptBase base;
  for (size_t done = 0; done < order.size(); ++done) {
    if (observer.was_asked_to_stop()) return false;
    SweepRun& run = runs[order[done]];
    observer.on_status(fmt::format("Run {} of {}: {}", done + 1, runs.size(), run.name));
    try {
      if (train_one(base, run, observer).interrupted) return false;
      run.outcome = &SweepResult::finished;
    } catch (const Error& error) {
      const bool has_diverged = error.diagnostic().code == ErrorCode::Diverged;
      if (!has_diverged && dynamic_cast<const InputError*>(&error) == nullptr) throw;
      observer.on_notice(fmt::format("{} has no result: {}", run.name, error.what()));
      run.outcome = has_diverged ? &SweepResult::diverged : &SweepResult::refused;
    }
  }
  return true;
}

}  // namespace

SweepResult sweep(const ConfigSource& source, const SweepOptions& options, Observer& observer) {
  if (const std::optional<Launch> launch = find_launch(); launch && launch->size > 1)
    refuse("a sweep trains on one device, but {} started {} ranks; start it alone", launch->launcher, launch->size);
  std::vector<SweepRun> runs = plan_runs(source, options, observer);
  SweepObserver watched(observer);
  SweepResult result{.interrupted = !train_all(runs, watched)};
  for (const SweepRun& run : runs) {
    if (run.outcome != nullptr) (result.*run.outcome).push_back(run.folder);
  }
  if (result.interrupted) return result;
  if (result.finished.empty() && !result.refused.empty())
    refuse("no run of the sweep has a result; mend what the notes above name");
  if (result.finished.empty()) fail({ErrorCode::Diverged}, "every run of the sweep has diverged; try lower rates");
  if (result.finished.size() > 1) {
    result.page = result.finished.front().parent_path() / "comparison.html";
    result.table = compare(result.finished, result.page);
  }
  return result;
}

}  // namespace burnish
