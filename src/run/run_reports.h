#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "report/tracker.h"
#include "results/output_folder.h"
#include "run/stopwatch.h"
#include "run/training_log.h"

namespace burnish {

/// Passes on all that it hears, and once started also keeps report.html, TensorBoard and Weights & Biases up to date. A
/// report that fails costs a notice, and never the run.
class RunReports final : public Observer {
 public:
  explicit RunReports(Observer& inner) : inner_(inner) {}

  /// Before the first step. The config and the folder must outlive this, and `progress` the last step and evaluation.
  void start(report::RunView view, const RunConfig& config, const Progress& progress, const OutputFolder& folder);

  /// The final weights are those of this step, which may be before the last.
  void take_result_from(int64_t step) { view_.result_step = step; }

  /// These do nothing unless it was started.
  void finish(const TrainResult& result);
  void abandon(const std::exception& error) noexcept;

  void on_notice(std::string_view text) override;
  void on_status(std::string_view text) override { inner_.on_status(text); }
  void on_download(const DownloadReport& report) override { inner_.on_download(report); }
  void on_step(const StepReport& report) override;
  void on_evaluation(int64_t step, const Evaluation& evaluation) override;
  Request take_request() override { return inner_.take_request(); }
  std::optional<std::string> call_function(std::string_view request) override { return inner_.call_function(request); }

 private:
  void start_tracker(const std::string& name, const std::function<std::unique_ptr<report::Tracker>()>& start);
  void tell_trackers(const std::function<void(report::Tracker&)>& tell);
  void take_new_entries(const std::vector<Metric>& more);
  void end(std::string state, bool has_failed);
  void write_page();
  /// It replaces only a file that `is_ours`.
  void write_file(std::string_view name, const std::string& text, bool (*is_ours)(std::string_view));

  Observer& inner_;
  report::RunView view_;
  const RunConfig* config_ = nullptr;
  const Progress* progress_ = nullptr;
  const OutputFolder* folder_ = nullptr;
  std::map<std::string, std::unique_ptr<report::Tracker>> trackers_;
  size_t entries_taken_ = 0;
  std::optional<StepReport> last_step_;
  Stopwatch since_start_;
  Stopwatch since_page_;
  std::set<std::string> failed_files_;
};

}  // namespace burnish
